import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings

from edge import bundle as bundles
from edge.bundle import load_bundle
from edge.errors import InputError
from edge.packing import add_graph, runner, synthetic_frames, write_bundle
from edge.vision.decode import Decoder
from edge.vision.preprocess import letterbox
from tests.support.bundles import blob_bundle, blob_graph, draw
from tests.support.common import ROOT
from tests.support.fuzz import json_values, places_in, with_value

FORMAT_1 = ROOT / "tests/fixtures/bundle-v1"


@pytest.fixture
def bundle(tmp_path):
    return load_bundle(shutil.copytree(FORMAT_1, tmp_path / "bundle"))


def edit(bundle, path, value):
    """Write the bundle's manifest again, with one value changed."""
    fields = with_value(bundle.manifest.model_dump(mode="json"), path, value)
    (bundle.folder / "manifest.json").write_text(json.dumps(fields))


def run_of(bundle):
    return runner(bundle.path_of(bundle.manifest.graphs[0]).read_bytes())


def test_format_1_still_opens_and_passes_its_self_test(bundle):
    assert (bundle.manifest.classes, bundle.manifest.head.layout) == (["head", "helmet"], "anchors")
    assert bundle.reference_error(bundle.manifest.graphs[0], run_of(bundle)) < 1e-3


@pytest.mark.parametrize(
    ("fixture", "label", "score", "box"),
    [
        ("bundle-v1-deferred", "class 0", 0.818, [16.1, 0.0, 19.4, 14.4]),
        ("bundle-v2", "class 42", 0.971, [24.1, 0.0, 31.5, 6.7]),
    ],
)
def test_released_int8_bundles_still_find_what_they_did(fixture, label, score, box):
    bundle = load_bundle(ROOT / "tests/fixtures" / fixture)
    graph, size = bundle.graph_for("onnxruntime", "int8"), bundle.manifest.input_size
    run = runner(bundle.path_of(graph).read_bytes())
    assert bundle.reference_error(graph, run) < 0.1
    tensor, placement = letterbox(synthetic_frames(1, size)[0], size)
    found = Decoder(bundle.manifest, graph)(run(tensor), placement, 0.25)
    assert found.labels[0] == label
    assert found.scores[0] == pytest.approx(score, abs=0.02)
    assert found.boxes[0] == pytest.approx(box, abs=0.3)


def test_a_newer_format_asks_for_an_upgrade(bundle):
    edit(bundle, ["format"], 3)
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        load_bundle(bundle.folder)


def test_the_self_test_catches_a_broken_back_end(bundle):
    graph, run = bundle.manifest.graphs[0], run_of(bundle)
    blank = np.zeros(bundle.manifest.input_shape, np.uint8)
    for broken in (
        lambda tensor: run(blank),
        lambda tensor: run(tensor)[::-1],
        lambda tensor: run(tensor)[:1],
        lambda tensor: [each * np.nan for each in run(tensor)],
    ):
        assert bundle.reference_error(graph, broken) >= 1


def test_rounding_does_not_fail_a_network_that_has_learnt_nothing(tmp_path):
    source = blob_bundle(tmp_path / "source")
    constant = blob_graph(1, (96, 128))
    constant.graph.initializer[0].raw_data = bytes(12)  # it now looks at no colour
    bundle = write_bundle(tmp_path / "dull", source.manifest, constant.SerializeToString())
    run = run_of(bundle)
    assert bundle.reference_error(bundle.manifest.graphs[0], lambda x: [run(x)[0] + 1e-5]) < 1e-3


def test_a_graph_for_the_target_wins_over_the_general_one(tmp_path):
    first = blob_bundle(tmp_path)
    onnx = first.path_of(first.manifest.graphs[0]).read_bytes()
    bundle = add_graph(tmp_path, ["openvino", "tensorrt"], "fp32", onnx)
    assert bundle.graph_for("tensorrt", "fp32") == bundle.manifest.graphs[1]
    assert bundle.graph_for("onnxruntime", "fp32") == bundle.manifest.graphs[0]
    assert bundle.graph_for("tensorrt", "int8") is None


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated|damaged"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "damaged"),
        (lambda path: path.unlink(), "missing|has no manifest"),
    ],
)
def test_damage_to_any_file_is_refused(bundle, damage, message):
    for path in list(bundle.folder.iterdir()):
        whole = path.read_bytes()
        damage(path)
        with pytest.raises(InputError, match=message):
            load_bundle(bundle.folder)
        path.write_bytes(whole)


@pytest.mark.parametrize("prefix", ["../", "{outside}/", "..\\", "sub/../../"])
def test_a_manifest_that_points_outside_is_refused(bundle, tmp_path, prefix):
    name = bundle.manifest.graphs[0].file.name
    shutil.copy(bundle.folder / name, tmp_path)
    edit(bundle, ["graphs", 0, "file", "name"], prefix.format(outside=tmp_path) + name)
    with pytest.raises(InputError, match=r"graphs\.0\.file\.name.*inside the bundle"):
        load_bundle(bundle.folder)


def test_a_link_may_lead_to_a_bundle_but_not_out_of_one(bundle, tmp_path):
    (tmp_path / "current").symlink_to(bundle.folder)
    assert load_bundle(tmp_path / "current") == bundle
    path = bundle.path_of(bundle.manifest.graphs[0])
    path.symlink_to(path.rename(tmp_path / "outside.onnx"))
    with pytest.raises(InputError, match="outside the bundle"):
        load_bundle(bundle.folder)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["graphs", 0, "file", "size"], 3 << 30, "limit of 2 GB"),
        (["training"], {"notes": "x" * (4 << 20)}, "limit of 4 MB"),
        (["input_shape"], [1, 64, 99968, 3], "at most 4096"),
        (["input_shape"], [1, 96, 96, 3], "do not fit"),
        (["classes"], ["head"], "not added or removed"),
        (["classes"], ["head", "\x1b[2J"], "printable"),
        (["head", "strides"], [16, 8], "do not fit"),
        (["default_precision"], "int8", "no graph"),
        (["threshold"], 25, "threshold"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_manifests_that_make_no_sense(bundle, path, value, message):
    edit(bundle, path, value)
    with pytest.raises(InputError, match=message):
        load_bundle(bundle.folder)


def test_reference_data_that_unpacks_to_too_much_is_refused(bundle, monkeypatch):
    monkeypatch.setattr(bundles, "MAX_REFERENCE_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks"):
        bundle.reference_error(bundle.manifest.graphs[0], run_of(bundle))


def test_a_manifest_saved_by_notepad_opens_and_deep_nesting_does_not(bundle):
    path = bundle.folder / "manifest.json"
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_bundle(bundle.folder) == bundle
    path.write_text("[" * 100_000)
    with pytest.raises(InputError, match="not JSON"):
        load_bundle(bundle.folder)


def test_class_names_stay_text_and_never_reach_a_file_name(tmp_path):
    names = ["../../x", "<script>+/#", "安全帽"]
    bundle = blob_bundle(tmp_path, classes=names, name="../up")
    tensor, placement = letterbox(draw((9, 9, 99, 99)), bundle.manifest.input_size)
    assert Decoder(bundle.manifest)(run_of(bundle)(tensor), placement, 0.5).labels == names
    stems = {path.stem.partition("-")[0] for path in tmp_path.iterdir()}
    assert stems == {"fp32", "manifest", "reference"}


def test_what_is_not_a_bundle_gets_the_way_forward(tmp_path):
    (tmp_path / "best.pt").touch()
    for path, message in [("best.pt", "edgewatch export"), ("fal", "fall, helmet, pir")]:
        with pytest.raises(InputError, match=message):
            load_bundle(tmp_path / path)
    with pytest.raises(InputError, match="no bundle at ~nobody-here"):
        load_bundle("~nobody-here")


def test_a_fuzzed_manifest_is_refused_or_works(bundle):
    outputs = run_of(bundle)((fitted := letterbox(draw(), bundle.manifest.input_size))[0])
    words = ["activity", "distances", "rows", "boxes", "int8", "..", "a"]

    @settings(derandomize=True, deadline=None, max_examples=400)
    @given(places_in(bundle.manifest.model_dump(mode="json")), json_values(words))
    def check(path, value):
        edit(bundle, path, value)
        try:
            manifest = load_bundle(bundle.folder).manifest
        except InputError as error:
            assert str(bundle.folder) in str(error)
        else:
            found = Decoder(manifest, manifest.graphs[0])(outputs, fitted[1], 0.001)
            assert set(found.labels) <= set(manifest.classes)

    check()
