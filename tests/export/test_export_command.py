import pytest

from edge.bundle import load_bundle
from edge.cli import main
from tests.support.checkpoints import save, yolov5
from tests.support.common import ROOT, edgewatch


@pytest.fixture
def checkpoint(tmp_path):
    return save({"model": yolov5()}, tmp_path / "病房 one.pt")


def test_without_calibration_it_says_that_the_graphs_are_float(checkpoint, tmp_path):
    options = "--imgsz", "64X96", "--classes", "bare, hat", "--threshold", "0.4"
    done = edgewatch("export", checkpoint, "--out", tmp_path / "my bundle", *options)
    assert "float graphs only" in done.stdout
    manifest = load_bundle(tmp_path / "my bundle").manifest
    assert (manifest.name, manifest.input_size) == ("病房 one", (64, 96))
    assert (manifest.classes, manifest.threshold) == (["bare", "hat"], 0.4)
    assert [graph.precision for graph in manifest.graphs] == ["fp32", "fp16"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--imgsz", "360x640"], "try 368x640"),
        (["--imgsz", "64000"], "limit of 4096"),
        (["--imgsz", "64", "--classes", "a,b,c"], "gives 3 names"),
        (["--imgsz", "64", "--threshold", "25"], "threshold"),
    ],
)
def test_mistakes_are_named_and_leave_nothing(checkpoint, tmp_path, capsys, options, message):
    assert main(["export", str(checkpoint), "--out", str(tmp_path / "bundle"), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, _: path != tmp_path)  # root may write anywhere
    assert main(["export", "a.pt", "--out", str(tmp_path / "out"), "--calib", str(tmp_path)]) == 2
    assert "is read-only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "damaged"),
        (b"<!DOCTYPE html>", "not a YOLO checkpoint"),
        # a TensorRT engine behind its metadata: ultralytics/ultralytics#22910
        (b'\x0e\0\0\0{"stride": 32}ftrt\0\0\0\0', "not a YOLO checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_are_no_model(tmp_path, capsys, content, message):
    if content is not None:
        (tmp_path / "best.pt").write_bytes(content)
    assert main(["export", str(tmp_path / "best.pt"), "--out", str(tmp_path / "bundle")]) == 2
    assert message in capsys.readouterr().err


def test_a_report_written_in_a_clone_stays_out_of_git_and_the_wheel(
    checkpoint, tmp_path, monkeypatch
):
    """It shows the site's images, and rebuilding a built-in model puts it inside the package."""
    reports = []
    monkeypatch.setattr("calibration.int8.add_int8", lambda *given: reports.append(given[-1]))
    options = "--imgsz", "64", "--calib", str(tmp_path)
    assert main(["export", str(checkpoint), "--out", str(tmp_path / "fall"), *options]) == 0
    ignored = (ROOT / ".gitignore").read_text().splitlines()
    assert any(map(reports[0].match, ignored))
