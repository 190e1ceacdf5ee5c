import json
import os
import shutil

import numpy as np
import pytest

from edge.cli import main
from edge.replay import watch
from edge.rules.camera import CameraRules
from edge.rules.settings import RuleSettings
from edge.vision.detector import open_detector
from edge.vision.frame import Frame
from edge.vision.sources import read_frames
from tests.support.bundles import blob_bundle
from tests.support.clips import ROOM, blob_frames, write_video
from tests.support.common import edgewatch, json_lines
from tests.support.pir import simulated_walk


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return blob_bundle(tmp_path_factory.mktemp("replay") / "bundle").folder


def replay(model, *words, **options):
    done = edgewatch("replay", *words, "--rule", "fall", "--model", model, "--json", **options)
    return json_lines(done.stdout)


def test_each_file_starts_clean_on_its_own_time_and_keeps_its_name(tmp_path, model):
    write_video(tmp_path / "a fall.mp4", blob_frames())
    write_video(tmp_path / "walk.mp4", blob_frames(falls_at=99))
    events = replay(model, "./a fall.mp4", "walk.mp4", "a fall.mp4", cwd=tmp_path)
    assert [(e["source"], e["type"], e["state"]) for e in events] == [
        ("./a fall.mp4", "fall", "start"),
        ("a fall.mp4", "fall", "start"),
    ]
    assert events[0]["time"] == events[1]["time"]
    assert events[0]["time"].startswith("1970-01-01T00:00:02.")
    assert 2.6 < events[0]["raised_s"] < 4.2


def test_names_from_an_old_zip_file_need_not_be_utf_8(tmp_path, model):
    folder = shutil.copytree(model, tmp_path / os.fsdecode(b"caf\xe9"))
    video = write_video(tmp_path / "a.mp4", blob_frames()).rename(folder / f"{folder.name}.mp4")
    events = replay(folder, video, "--annotate", folder, "--backend", "onnxruntime")
    assert [(event["source"], event["type"]) for event in events] == [(str(video), "fall")]
    assert next(read_frames(video.with_suffix(".annotated.mp4"))).image.any()


def test_hold_lets_a_clip_that_ends_on_landing_raise_its_alarm(tmp_path, model):
    video = write_video(tmp_path / "short.mp4", blob_frames(seconds=2.7))
    assert replay(model, video) == []
    events = replay(model, video, "--hold", 3, "--annotate", tmp_path / "out")
    assert [event["type"] for event in events] == ["fall"]
    shown = list(read_frames(tmp_path / "out" / "short.annotated.mp4"))
    assert shown[-1].time == pytest.approx(5.7, abs=0.2)
    red = [frame.image[8:20, :20].mean(axis=(0, 1)) @ [-1, 0, 1] > 60 for frame in shown]
    assert red[-1] and not red[30]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs beside `walk.csv` and `fall.mp4`, and returns the events and the messages."""
    monkeypatch.chdir(tmp_path)
    np.savetxt("walk.csv", simulated_walk().T, "%d", ",")
    write_video(tmp_path / "fall.mp4", blob_frames())

    def run(*words, status=0):
        assert main(["replay", "--json", *map(str, words)]) == status
        out, err = capsys.readouterr()
        return json_lines(out), err

    return run


def configure(tmp_path, tables):
    text = f'device = "box"\nstate_dir = "state"\nmqtt.url = "mqtt://127.0.0.1:1"\n{tables}'
    (tmp_path / "box.toml").write_text(text, encoding="utf-8")
    return "--config", "box.toml"


def test_a_recording_gets_the_pir_rules_and_no_camera_rule_is_silently_replaced(cli):
    events, said = cli("walk.csv", "--rule", "pir")
    assert (events[0]["type"], said) == ("presence", "")
    as_fall, said = cli("walk.csv", "--rule", "fall")
    assert len(as_fall) == len(events) and "running the PIR rules" in said
    assert "helmet rule needs video" in cli("walk.csv", "--rule", "helmet", status=2)[1]


def test_a_configuration_applies_to_videos_and_to_recordings(cli, tmp_path, model):
    camera = f"[cameras.a]\nsource = 0\nroom = 'hall'\nmodel = {json.dumps(str(model))}\n"
    pir = "[pir]\nport = 'none'\nroom = 'bath'\nnodes.one.address = '1'\n"
    events, _ = cli("fall.mp4", "walk.csv", *configure(tmp_path, camera + pir))
    assert {("hall", "fall"), ("bath", "presence")} <= {(e["room"], e["type"]) for e in events}
    assert "absent" in cli("walk.csv", *configure(tmp_path, pir + "model='absent'"), status=2)[1]


def test_a_camera_on_its_side_gives_the_boxes_of_an_upright_one(cli, tmp_path, model):
    """ambianic/ambianic-edge#260. The camera's name is typed with its accent apart."""
    write_video(tmp_path / "side.mp4", (np.rot90(image).copy() for image in blob_frames()))
    config = configure(tmp_path, "[cameras.'K\xfcche']\nsource = 0\nrotate = 90")
    (turned,), _ = cli("side.mp4", "--model", model, *config, "--camera", "Ku\u0308che")
    (upright,), _ = cli("fall.mp4", "--model", model, "--rule", "fall")
    assert turned["detail"]["box"] == pytest.approx(upright["detail"]["box"], abs=0.03)


def test_an_installed_model_serves_whichever_rule_is_asked_for(cli, tmp_path, model):
    config = configure(tmp_path, "[cameras.a]\nsource = 0\nmodel = 'site'")
    edgewatch("model", "install", model, "--name", "site", *config)
    assert cli("fall.mp4", *config, "--rule", "fall")[0][0]["type"] == "fall"


def test_a_rule_without_a_built_in_model_asks_for_one(cli):
    assert "built-in one; give --model" in cli("fall.mp4", "--rule", "gestures", status=2)[1]


def test_a_camera_without_its_configuration_is_not_ignored(cli):
    assert "--config" in cli("fall.mp4", "--rule", "fall", "--camera", "hall", status=2)[1]


def test_a_file_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    np.savetxt(tmp_path / "\u6d74\u5ba4.csv", simulated_walk().T, "%d", ",")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONIOENCODING": "latin-1"}}
    done = edgewatch("replay", "\u6d74\u5ba4.csv", "--rule", "pir", **options)
    assert done.stdout.startswith(r"\u6d74\u5ba4.csv at")


def test_a_password_stays_out_of_events_and_file_names(cli, tmp_path, model, monkeypatch):
    monkeypatch.setattr("edge.replayers.read_frames", lambda *_: read_frames("fall.mp4"))
    words = "--rule", "fall", "--model", model, "--annotate", "out"
    (event,), _ = cli("rtsp://me:secret@camera", *words)
    (film,) = (tmp_path / "out").iterdir()
    assert "secret" not in f"{event} {film.name}"


def test_one_bad_file_does_not_cost_the_others(tmp_path, model):
    video = write_video(tmp_path / "fall.mp4", blob_frames())
    assert len(replay(model, tmp_path / "absent.mp4", video, status=2)) == 1


def test_an_empty_room_is_inferred_once_a_second(model):
    detector = open_detector(model)
    rules = CameraRules(RuleSettings(), detector.classes)
    frames = (Frame(ROOM, index / 10, index) for index in range(300))
    inferred = [s.frame.time for s in watch(frames, [detector], rules, True) if s.found is not None]
    assert 25 <= sum(time > 2 for time in inferred) <= 29
