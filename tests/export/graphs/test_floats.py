import numpy as np
import onnx
import pytest
import torch

from edge.errors import EdgewatchError
from edge.packing import synthetic_frames
from export import sources
from export.pipeline import export_model
from export.training.activity.command import PRETRAINED
from tests.support.checkpoints import SIZE, run_graph, save, yolov5


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("floats")
    return export_model(save({"model": yolov5(3)}, folder / "old.pt"), folder / "bundle", SIZE)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_frames_reach_the_first_convolution_with_no_arithmetic(bundle, precision):
    model = onnx.load(bundle.path_of(bundle.graph_for("tensorrt", precision)))
    onnx.checker.check_model(model, full_check=True)  # it rejects mixed FP16 and FP32 operands
    operators = [node.op_type for node in model.graph.node]
    assert operators[:3] == ["Cast", "Transpose", "Conv"]
    assert not {"BatchNormalization", "Slice", "Div", "Constant", "HardSigmoid"}.intersection(
        operators
    )
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_fp16_has_half_weights_and_nearly_the_same_float_outputs(bundle):
    model = onnx.load(bundle.path_of(bundle.graph_for("tensorrt", "fp16")))
    types = {weight.data_type for weight in model.graph.initializer if len(weight.dims) == 4}
    assert types == {onnx.TensorProto.FLOAT16}
    frame = synthetic_frames(1, SIZE)
    for half, full in zip(run_graph(bundle, frame, "fp16"), run_graph(bundle, frame), strict=True):
        assert half.dtype == np.float32
        np.testing.assert_allclose(half, full, atol=0.05)


def test_a_model_too_large_for_fp16_gets_no_fp16_graph(tmp_path, caplog):
    network = yolov5()
    with torch.no_grad():
        network.model[-1].m[0].weight *= 1e6
    bundle = export_model(save(network, tmp_path / "big.pt"), tmp_path / "bundle", SIZE)
    assert [graph.precision for graph in bundle.manifest.graphs] == ["fp32"]
    assert "no FP16 graph" in caplog.text


def test_a_graph_that_differs_from_pytorch_is_not_published(tmp_path, monkeypatch):
    as_planes = sources.as_planes
    monkeypatch.setattr(sources, "as_planes", lambda frames: as_planes(frames[..., ::-1]))
    with pytest.raises(EdgewatchError, match="does not compute"):
        export_model(save(yolov5(), tmp_path / "best.pt"), tmp_path / "bundle", SIZE)
    assert not (tmp_path / "bundle").exists()


def test_a_gru_that_the_exporter_changed_is_not_published(tmp_path, monkeypatch):
    """pytorch/pytorch#189225."""

    def faulty(*arguments, trace=sources.trace):
        model = trace(*arguments)
        for attribute in (each for node in model.graph.node for each in node.attribute):
            if attribute.name == "linear_before_reset":
                attribute.i = 0
        return model

    monkeypatch.setattr(sources, "trace", faulty)
    with pytest.raises(EdgewatchError, match="does not compute"):
        export_model(PRETRAINED, tmp_path / "bundle")
