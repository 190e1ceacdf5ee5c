import os
import subprocess
import sys

from tests.support.common import edgewatch, json_lines

WITHOUT_TORCH = (
    "import sys, edge.cli; sys.modules['torch'] = None; sys.exit(edge.cli.main(['demo']))"
)


def test_the_built_in_model_sees_the_rendered_fall_and_a_subscriber_hears_of_it(tmp_path):
    (clips := tmp_path / "fall").mkdir()  # named like the model, and no bundle
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    assert done.returncode == 0, done.stderr
    assert "rendered" in done.stderr and "simulated" in done.stderr
    events = json_lines(done.stdout)
    starts = {e["incident"]: e["type"] for e in events if e["state"] == "start"}
    assert [kind for kind in starts.values() if kind != "activity"] == ["presence", "fall"]
    assert any(seen["kind"] == "camera" for event in events for seen in event["evidence"])
    assert list(tmp_path.iterdir()) == [clips]


def test_a_camera_that_is_not_there_is_named():
    assert "absent.mp4" in edgewatch("demo", "--camera", "absent.mp4", status=2).stderr


def test_a_model_that_is_not_there_is_named_as_it_was_typed():
    assert "no bundle at site;" in edgewatch("demo", "--model", "site", status=2).stderr
