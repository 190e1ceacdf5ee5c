"""The box branch of an Ultralytics head, left to the decoder."""

import json

import numpy as np
import pytest

from calibration.frames import Picks
from calibration.quantize import heads
from calibration.quantize.quantizer import Quantizer
from calibration.quantize.ranges import minmax
from calibration.quantize.targets import TARGETS
from calibration.session import Draft, decoder_for, open_session
from edge.bundle import load_bundle
from edge.errors import InputError
from edge.inference.opening import TOLERANCE
from edge.packing import add_graph, runner, write_bundle
from edge.vision.sources import read_image
from tests.support.networks import random_detector, write_frames

CPU_TARGETS = [name for name in TARGETS if name != "tensorrt"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("frames"), 25)


@pytest.fixture(scope="module")
def network(images):
    fp32, model = random_detector(classes=8, layout="distances", box_branch=True)
    return fp32, model, Quantizer(fp32, model, Picks(images[:24], 1))


@pytest.fixture
def quantize(network, monkeypatch):
    quantizer = network[2]

    def graph(target, fewest_cells=0):
        monkeypatch.setattr(heads, "FEWEST_DEFERRED_CELLS", fewest_cells)
        ranges = dict.fromkeys(quantizer.strides, minmax)
        return quantizer.quantize(TARGETS[target], ranges, quantizer.layers)

    return graph


def bundle_of(folder, network, graph, target="onnxruntime"):
    write_bundle(folder, network[1], network[0])
    return add_graph(folder, [target], "int8", graph.onnx, graph.outputs)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_every_cell_gets_the_box_that_fp32_gives(network, quantize, images, target):
    fp32, model, _ = network
    graph, frame = quantize(target), read_image(images[24])[None]
    assert graph.outputs[0].deferred
    expected, _ = decoder_for(Draft(fp32), model).candidates(runner(fp32)(frame), 0)
    run = open_session(graph.onnx, TARGETS[target].engine)
    boxes, _ = decoder_for(graph, model).candidates(run(frame), 0)
    sides_vary_by = 0.05 * 8
    assert np.abs(boxes - expected).max() < sides_vary_by / 3


def test_a_small_map_and_tensorrt_keep_their_branch(quantize):
    assert not quantize("onnxruntime", fewest_cells=100).outputs[0].deferred
    assert not quantize("tensorrt").outputs


@pytest.mark.parametrize(("fewest_cells", "version"), [(0, 2), (100, 1)])
def test_only_a_bundle_that_needs_the_new_format_has_it(
    network, quantize, tmp_path, fewest_cells, version
):
    bundle_of(tmp_path, network, quantize("onnxruntime", fewest_cells))
    assert json.loads((tmp_path / "manifest.json").read_text())["format"] == version


def test_the_self_test_notices_broken_scores_beside_sound_features(network, quantize, tmp_path):
    graph = quantize("onnxruntime")
    bundle, run = bundle_of(tmp_path, network, graph), open_session(graph.onnx)

    def blind(frame):
        *box_branch, scores = run(frame)
        return [*box_branch, np.full_like(scores, scores.mean())]

    entry = bundle.graph_for("onnxruntime", "int8")
    assert bundle.reference_error(entry, run) < TOLERANCE["int8"]
    assert bundle.reference_error(entry, blind) > TOLERANCE["int8"]


def test_a_manifest_whose_branch_does_not_join_up_is_refused(network, quantize, tmp_path):
    bundle_of(tmp_path, network, quantize("onnxruntime"))
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["graphs"][-1]["output_shapes"][2][0] += 1
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="do not fit the outputs"):
        load_bundle(tmp_path)
