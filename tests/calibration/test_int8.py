import argparse
import shutil

import cv2
import numpy as np
import pytest

from calibration import arguments
from calibration.datasets import load_dataset
from calibration.int8 import add_int8
from calibration.quantize.targets import TARGETS
from edge.bundle import load_bundle
from edge.errors import InputError
from edge.packing import write_bundle
from edge.vision.detector import open_detector
from edge.vision.sources import read_image
from tests.support.common import edgewatch, json_lines, shared_data
from tests.support.networks import SIZE, random_detector, write_frames, yolo_body

ONE_TARGET = ("--target", "onnxruntime")


def export(tmp_path, *words, body=yolo_body, **fields):
    """The bundle with INT8 added, what it says about that, and the report."""
    parser = argparse.ArgumentParser()
    arguments.add_arguments(parser)
    fp32, model = random_detector(body)
    folder = write_bundle(tmp_path / "bundle", model.model_copy(update=fields), fp32).folder
    bundle = add_int8(folder, parser.parse_args(map(str, words)), tmp_path / "report.html")
    return bundle, bundle.manifest.accuracy["int8"], (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("site"), 48)[0].parent


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Other images, labelled with what the FP32 graph finds in them."""
    folder = tmp_path_factory.mktemp("labelled")
    fp32, model = random_detector()
    detector = open_detector(write_bundle(tmp_path_factory.mktemp("fp32"), model, fp32))
    for image in write_frames(folder, 32, skip=48):
        found = detector.detect(read_image(image))
        low, high = np.split(found.boxes / np.tile(SIZE[::-1], 2), 2, axis=1)
        rows = np.column_stack([found.class_ids, (low + high) / 2, high - low])
        np.savetxt(image.with_suffix(".txt"), rows)
    (folder / "classes.txt").write_text("\n".join(model.classes))
    return folder


def test_defaults_give_every_target_a_graph_that_runs(tmp_path, site):
    bundle, summary, report = export(tmp_path, "--calib", site)
    assert bundle.manifest.default_precision == "int8"
    assert (summary["calibration_images"], summary["checked_images"]) == (36, 12)
    assert all(bundle.graph_for(target, "int8") for target in TARGETS)
    assert {path.suffix for path in bundle.folder.iterdir()} == {".onnx", ".npz", ".json"}
    assert open_detector(bundle).backend.precision == "int8"
    assert "data:image/jpeg" in report
    assert (tmp_path / "report.html").stat().st_mode & 0o077 == 0


def test_the_gate_reports_what_eval_measures(tmp_path, site, labelled):
    words = "--calib", site, "--val", labelled, "--max-drop", 10, "--target", "onnxruntime-avx2"
    bundle, summary, _ = export(tmp_path, *words, *ONE_TARGET, "--target", "onnxruntime-arm")
    assert (summary["calibration_images"], summary["checked_images"]) == (48, 32)
    assert summary["fp32"]["map50_95"] == pytest.approx(1)
    done = edgewatch("eval", bundle.folder, labelled, "--backend", "onnxruntime", "--json")
    (line,) = json_lines(done.stdout)
    assert line["graph"] == "int8"
    gated = [result["map50_95"] for result in summary["targets"].values()]
    assert min(abs(line["map50_95"] - figure) for figure in gated) < 1e-3


def test_int8_that_loses_accuracy_is_never_the_default(tmp_path, labelled, caplog):
    (dark := tmp_path / "dark").mkdir()
    cv2.imwrite(str(dark / "night.png"), np.full((*SIZE, 3), 5, np.uint8))
    words = "--calib", dark, "--val", labelled, "--float-layers", 0
    bundle, summary, report = export(tmp_path, *words, *ONE_TARGET)
    assert (summary["passed"], bundle.manifest.default_precision) == (False, "fp32")
    assert "points of mAP50-95" in caplog.text
    assert "INT8 did not pass" in report


def test_one_image_cannot_prove_int8(tmp_path, site, caplog):
    bundle, summary, report = export(tmp_path, "--calib", site / "000.png", *ONE_TARGET)
    assert summary["unchecked_classes"] == bundle.manifest.classes
    assert "Unchecked, as FP32" in report
    assert bundle.manifest.default_precision == "fp32"
    assert "cannot be judged" in caplog.text


def test_calibration_images_are_never_judged_on_even_as_copies(tmp_path, labelled):
    shutil.copytree(labelled, tmp_path / "copy")
    words = "--calib", tmp_path / "copy", "--val", labelled, "--float-layers", 0
    _, summary, _ = export(tmp_path, *words, *ONE_TARGET)
    assert (summary["calibration_images"], summary["checked_images"]) == (24, 8)


def test_calibrating_again_reuses_nothing(tmp_path, site, labelled):
    """ultralytics/ultralytics#24668. A graph's hash is also the key of its TensorRT engine."""
    hashes = set()
    for images in (site, labelled):
        shutil.rmtree(tmp_path / "bundle", ignore_errors=True)
        words = "--calib", images, "--calib-images", 2, "--float-layers", 0
        bundle, _, _ = export(tmp_path, *words, "--target", "tensorrt")
        hashes.add(bundle.graph_for("tensorrt", "int8").file.sha256)
    assert len(hashes) == 2


def fragile_body(net):
    """One layer reads a faint signal on a large constant, which 8 bits cannot hold."""
    lifted = net.node("Add", yolo_body(net), np.float32([300]))
    identity = np.eye(32, dtype=np.float32)[..., None, None]
    net.node("Conv", lifted, identity, np.full(32, -300, np.float32))
    net.nodes[-1].output[0] = "fragile"
    return "fragile"


def test_the_search_keeps_just_the_fragile_layer_in_float(tmp_path, site):
    _, summary, report = export(tmp_path, "--calib", site, *ONE_TARGET, body=fragile_body)
    assert summary["targets"]["onnxruntime"]["float_layers"] == ["fragile"]
    assert summary["passed"]
    assert "Distortion from each layer" in report


def test_names_stay_text_in_the_report(tmp_path, site):
    names = {"name": "<script>a", "classes": ["<img src=x>", "$\\b{"]}
    _, _, report = export(tmp_path, "--calib", site, "--float-layers", 0, *ONE_TARGET, **names)
    assert "&lt;img src=x&gt;" in report
    assert "<script" not in report
    assert "<img src=x" not in report


def test_labels_of_other_classes_are_refused_before_calibrating(tmp_path, site, labelled):
    with pytest.raises(InputError, match="no class name in common"):
        export(tmp_path, "--calib", site, "--val", labelled, classes=["head", "helmet"])


def test_few_calibration_images_leave_the_gate_its_share(tmp_path, site):
    words = "--calib", site, "--calib-images", 2, "--float-layers", 0
    _, summary, _ = export(tmp_path, *words, *ONE_TARGET)
    assert (summary["calibration_images"], summary["checked_images"]) == (2, 12)


def test_yolov5n_keeps_its_accuracy_on_real_images(tmp_path):
    coco, out = shared_data("coco_val500"), tmp_path / "yolov5n"
    samples = load_dataset(coco / "images/val").samples[::8]
    (subset := tmp_path / "subset").mkdir()
    shutil.copy(coco / "classes.txt", subset)
    for sample in samples:
        shutil.copy(sample.image, subset)
        for label in (coco / "labels/val").glob(f"{sample.image.stem}.txt"):
            shutil.copy(label, subset)
    words = "--imgsz", "256x320", "--calib", coco, "--calib-images", 32, "--float-layers", 0
    weights = shared_data("weights/yolov5n.pt")
    edgewatch("export", weights, "--out", out, *words, "--val", subset, *ONE_TARGET)
    summary = load_bundle(out).manifest.accuracy["int8"]
    result = summary["targets"]["onnxruntime"]
    assert result["map50_95"] > summary["fp32"]["map50_95"] - 0.015 > 0.15
    assert result["missed"] + result["added"] <= 0.04 * result["objects"]
    assert result["overlap"] > 0.93
