import os
import sys
from importlib.util import find_spec

import pytest
import torch

from edge.cli import main
from edge.errors import InputError
from edge.packing import synthetic_frames
from edge.vision.decode import Decoder
from export.checkpoint import load_network
from export.graphs.floats import as_planes
from export.pipeline import export_model
from tests.support.checkpoints import SIZE, Detect, Model, reading, run_graph, save, yolov5


@pytest.fixture
def tasks(monkeypatch, tmp_path):
    if not find_spec("ultralytics"):
        pytest.skip("needs the ultralytics extra")
    monkeypatch.setitem(os.environ, "YOLO_OFFLINE", "true")
    monkeypatch.setitem(os.environ, "YOLO_CONFIG_DIR", str(tmp_path))
    from ultralytics.nn import tasks

    return tasks


@pytest.mark.parametrize("config", ["yolov8n", "yolo11n", "yolo26n"])
def test_boxes_match_the_package(tasks, tmp_path, config):
    torch.manual_seed(0)
    network = tasks.DetectionModel(f"{config}.yaml", nc=3, verbose=False)
    frames = synthetic_frames(8, SIZE)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.5)
    network.train()(torch.from_numpy(as_planes(frames)))
    network.eval().end2end = False
    torch.save({"model": None, "ema": network}, tmp_path / "last.pt")

    bundle = export_model(tmp_path / "last.pt", tmp_path / "bundle", SIZE)
    boxes, scores = Decoder(bundle.manifest).candidates(run_graph(bundle, frames[:1]), 0)
    rows = network(torch.from_numpy(as_planes(frames[:1])))[0][0].T.detach().numpy()
    assert scores == pytest.approx(rows[:, 4:], rel=1e-3)
    assert boxes[:, 2:] - boxes[:, :2] == pytest.approx(rows[:, 2:4], abs=0.02)
    assert boxes[:, 2:] + boxes[:, :2] == pytest.approx(2 * rows[:, :2], abs=0.02)


@pytest.mark.parametrize(("fused", "score", "nms"), [(False, 1, "iou"), (True, 2, "none")])
def test_the_nms_free_head_is_taken_only_where_it_is_the_only_one(tmp_path, fused, score, nms):
    """Its INT8 engine does not build on JetPack 6: ultralytics/ultralytics#23841."""

    def branch(channels, value):
        layer = torch.nn.Conv2d(8, channels, 1)
        layer.weight.data.zero_()
        layer.bias.data.fill_(value)
        return torch.nn.ModuleList([layer])

    detect = Detect()
    detect.stride, detect.reg_max, detect.end2end = torch.tensor([8.0]), 1, True
    detect.cv2, detect.cv3 = (None, None) if fused else (branch(4, 1), branch(2, 1))
    detect.one2one_cv2, detect.one2one_cv3 = branch(4, 2), branch(2, 2)
    network = Model(torch.nn.Conv2d(3, 8, 8, 8), reading([0], detect))
    file = save({"model": network}, tmp_path / "best.pt", package="ultralytics.nn.modules")
    bundle = export_model(file, tmp_path / "bundle", SIZE)
    _, scores = run_graph(bundle, synthetic_frames(1, SIZE))
    assert (scores.mean(), bundle.manifest.nms) == (score, nms)


def test_a_segmentation_model_is_named(tasks, tmp_path):
    network = tasks.SegmentationModel("yolov8n-seg.yaml", verbose=False)
    torch.save({"model": network}, tmp_path / "seg.pt")
    with pytest.raises(InputError, match=r"not a plain YOLO detector.*Segment"):
        load_network(tmp_path / "seg.pt")


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    if find_spec("ultralytics"):
        pytest.skip("the ultralytics extra is installed")
    network = yolov5()
    network.model[-1].cv2 = network.model[-1].cv3 = torch.nn.Sequential(network.model[1])
    file = save({"model": network}, tmp_path / "best.pt", package="ultralytics.nn.modules")
    assert "ultralytics" not in sys.modules
    assert main(["export", str(file), "--out", str(tmp_path / "bundle")]) == 2
    assert 'pip install ".[ultralytics]"' in capsys.readouterr().err
