"""The model store, and `edgewatch model` with and without a running service."""

import json
import os
import shutil
from pathlib import Path

import pytest

from benchmarks.faults.box import Box
from edge.bundle import describe_file, load_bundle
from edge.cli import main
from edge.errors import EdgewatchError
from edge.inference import tuning
from edge.ops import model_actions, models
from edge.ops.models import ModelStore
from tests.support.bundles import blob_bundle, blob_graph
from tests.support.clips import blob_frames, write_video
from tests.support.common import json_lines, wait_for

HISTORY_1 = Path(__file__).with_name("fixtures") / "model-history-1.json"


@pytest.fixture(autouse=True)
def no_race(monkeypatch):
    """Timing the back ends takes seconds, and has tests of its own."""
    monkeypatch.setattr(tuning, "run_child", lambda *_: "{}")


@pytest.fixture
def box(tmp_path, broker):
    camera = {"source": "clip.mp4", "model": "ward", "motion_gate": False}
    return Box(tmp_path, broker.url, cameras={"bed": camera}, inference={"backend": "onnxruntime"})


@pytest.fixture
def store(tmp_path):
    return ModelStore(tmp_path / "state")


@pytest.fixture
def model(box, capsys):
    def run(*words, status=0):
        assert main(["model", *map(str, words), "--config", str(box.config)]) == status
        return capsys.readouterr()[status != 0]

    return run


def put(store, name, text):
    return store.install(name, lambda folder: (folder / "mark").write_text(text))


def mark(store, name):
    return (store.resolve(name) / "mark").read_text()


def restart():
    models._attempted.clear()


def test_only_installed_names_resolve(store, tmp_path):
    put(store, "fall", "ours")
    assert mark(store, "fall") == "ours"
    for other in ("helmet", "../models/fall", str(tmp_path), tmp_path):
        assert store.resolve(other) == other


def test_a_model_on_trial_rolls_back_and_a_proven_one_does_not(store):
    put(store, "fall", "first")
    store.attempt("fall")
    store.confirm("fall")
    put(store, "fall", "second")
    store.attempt("fall")
    assert store.roll_back("fall", "it broke")
    assert not store.roll_back("fall", "the camera broke")
    assert mark(store, "fall") == "first"
    assert store.history("fall").last_rollback == "version 2: it broke"


def test_the_only_version_goes_back_to_a_built_in_or_stays(store):
    for name in ("fall", "ward"):
        put(store, name, "x")
        store.attempt(name)
    assert store.roll_back("fall") and store.resolve("fall") == "fall"
    assert not store.roll_back("ward") and mark(store, "ward") == "x"


def test_the_running_version_cannot_confirm_or_condemn_its_successor(store):
    put(store, "fall", "running")
    store.attempt("fall")
    put(store, "fall", "untried")
    store.confirm("fall")
    assert not store.roll_back("fall")
    assert store.history("fall").on_trial


@pytest.mark.parametrize("stops_cleanly", [False, True])
def test_a_model_that_keeps_crashing_the_service_is_rolled_back(store, stops_cleanly):
    put(store, "fall", "x")
    for _ in range(models.MAX_CRASHES):
        assert store.attempt("fall") == store.attempt("fall") != "fall"
        if stops_cleanly:
            store.excuse("fall")
        restart()
    assert (store.attempt("fall") != "fall") == stops_cleanly


def test_old_versions_go_but_the_last_proven_one_stays(store):
    put(store, "fall", "proven")
    store.attempt("fall")
    store.confirm("fall")
    for number in range(6):
        put(store, "fall", f"try {number}")
    assert len(list(store.resolve("fall").parent.glob("*/mark"))) == 4
    while store.attempt("fall") and store.roll_back("fall"):
        pass
    assert mark(store, "fall") == "proven"


def test_an_install_cut_short_changes_nothing(store, monkeypatch):
    put(store, "ward", "old")
    with monkeypatch.context() as power, pytest.raises(ZeroDivisionError):
        power.setattr(models, "write_atomically", lambda *_: 1 / 0)
        put(store, "ward", "lost")
    assert mark(store, "ward") == "old"
    put(store, "ward", "new")
    assert mark(store, "ward") == "new"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to a user")
def test_what_root_installs_belongs_to_the_service(store, tmp_path):
    (tmp_path / "state").mkdir()
    os.chown(tmp_path / "state", 4321, 4321)
    put(store, "ward", "x")
    folder = store.resolve("ward")
    assert {path.stat().st_uid for path in (folder / "mark", folder, folder.parent)} == {4321}


def test_format_1_opens_and_a_newer_or_damaged_history_is_named(store, tmp_path):
    path = tmp_path / "state/models/ward/history.json"
    path.parent.mkdir(parents=True)
    shutil.copy(HISTORY_1, path)
    assert store.resolve("ward") == path.parent / "3"
    assert store.earlier("ward") == path.parent / "1"
    for text, cause in (('{"format": 2, "versions": 0}', "newer edgewatch"), ("{", "damaged")):
        path.write_text(text)
        with pytest.raises(EdgewatchError, match=cause):
            store.resolve("ward")


def test_install_list_build_and_roll_back(model, store, tmp_path):
    for label in ("person", "people"):
        bundle = blob_bundle(tmp_path / label, ["person", f"{label} 2"])
        model("install", bundle.folder, "--name", "ward")
        shutil.rmtree(bundle.folder)
    rows = [row for row in json_lines(model("list", "--json")) if row["name"] == "ward"]
    assert [(row["version"], row["state"]) for row in rows] == [(2, "on trial"), (1, "earlier")]
    assert "ward: ready on onnxruntime" in model("build")
    assert "back at version 1" in model("rollback", "ward")
    assert load_bundle(store.resolve("ward")).manifest.classes == ["person", "person 2"]
    assert "rolled back from version 2: on request" in model("list")
    assert "no earlier version" in model("rollback", "ward", status=2)


def flip_a_byte(bundle):
    path = bundle.path_of(bundle.manifest.graphs[0])
    path.write_bytes(path.read_bytes()[:-1] + b"!")


def edit_manifest(bundle, edit):
    fields = json.loads((bundle.folder / "manifest.json").read_text())
    edit(fields)
    (bundle.folder / "manifest.json").write_text(json.dumps(fields))


def swap_the_graph(bundle):
    """Good hashes, other outputs."""
    path = bundle.path_of(bundle.manifest.graphs[0])
    path.write_bytes(blob_graph(2, bundle.manifest.input_size).SerializeToString())
    edit_manifest(bundle, lambda m: m["graphs"][0].update(file=describe_file(path).model_dump()))


def rename_the_class(bundle):
    edit_manifest(bundle, lambda fields: fields.update(classes=["cone"]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(flip_a_byte, "SHA-256"), (swap_the_graph, "self-test"), (rename_the_class, "camera bed")],
)
def test_a_bad_bundle_is_refused_and_the_old_one_stays(model, store, tmp_path, spoil, cause):
    model("install", blob_bundle(tmp_path / "good").folder, "--name", "ward")
    before = sorted((tmp_path / "state/models").rglob("*"))
    spoil(bad := blob_bundle(tmp_path / "bad"))
    assert cause in model("install", bad.folder, "--name", "ward", status=2)
    assert sorted((tmp_path / "state/models").rglob("*")) == before


def test_a_name_cannot_be_a_path(model, tmp_path):
    bundle = blob_bundle(tmp_path / "bundle", name="../../escape")
    assert "--name" in model("install", bundle.folder, status=2)
    assert not list(tmp_path.rglob("escape"))


def test_a_running_service_takes_a_good_model_and_drops_a_bad_one(
    box, model, store, tmp_path, monkeypatch
):
    write_video(tmp_path / "clip.mp4", blob_frames(falls_at=999, seconds=120, fps=8), fps=8)
    good = blob_bundle(tmp_path / "good").folder
    model("install", good, "--name", "ward")
    with box:
        wait_for(lambda: "READY=1" in box.notified and not store.history("ward").on_trial, 60)
        assert "The service is running it" in model("install", good, "--name", "ward")

        def copy_then_rot(config, name, bundle, folder):
            shutil.copytree(bundle.folder, folder, dirs_exist_ok=True)
            swap_the_graph(load_bundle(folder))

        monkeypatch.setattr(model_actions, "_copy_and_test", copy_then_rot)
        assert "rolled back ward, version 3" in model("install", good, "--name", "ward", status=1)
        assert store.resolve("ward").name == "2"
        wait_for(lambda: box.health()["cameras"]["bed"]["frames"])
