import json
from contextlib import suppress

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.cli import main
from edge.errors import InputError
from export.checkpoint import load_network, save_checkpoint
from export.networks.activity import ActivityNetwork
from export.networks.yolo import Yolo
from export.pipeline import export_model
from export.sources import choose_size
from tests.support.checkpoints import SIZE, SPEC, enliven, run_graph
from tests.support.common import ROOT
from tests.support.fuzz import json_values, places_in, with_value

FORMAT_1 = ROOT / "tests/fixtures/checkpoint-v1.safetensors"


def test_a_spec_gives_one_head_per_level():
    network = Yolo(SPEC)
    assert network.strides == [8, 16]
    assert [head.shape for head in network(torch.rand(2, 3, *SIZE))] == [
        (2, 14, 8, 12),
        (2, 14, 4, 6),
    ]
    assert isinstance(network.model[3].act, torch.nn.LeakyReLU)


def test_round_trip_and_export(tmp_path):
    network, file = enliven(Yolo(SPEC)), tmp_path / "best.safetensors"
    info = {"name": "site", "input_size": list(SIZE), "nms": "diou", "training": {"epochs": 3}}
    save_checkpoint(file, network, info)
    loaded, images = load_network(file), torch.rand(1, 3, *SIZE)
    assert loaded.info == info
    torch.testing.assert_close(loaded.network(images), network(images))
    manifest = export_model(file, tmp_path / "bundle").manifest
    assert (manifest.name, manifest.input_size, manifest.nms) == ("site", SIZE, "diou")
    assert manifest.training == {"epochs": 3}


def test_format_1_still_opens():
    network, info = load_network(FORMAT_1)
    images = torch.linspace(0, 1, 3 * 64 * 96).view(1, 3, *SIZE)
    assert network(images)[0][0, :, 2, 3].tolist() == pytest.approx(info["expected"], abs=1e-4)


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"format": 2}, "format 2.*Upgrade"),
        ({"format": 1, "task": "detect", "spec": SPEC}, "Missing key"),
        ({"format": 1, "task": "detect", "spec": {"layers": [{"block": "Novel"}]}}, "Novel"),
        (None, "not a whole edgewatch checkpoint"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, note, message):
    file = tmp_path / "other.safetensors"
    safetensors.torch.save_file(
        {"x": torch.ones(1)}, file, note and {"edgewatch": json.dumps(note)}
    )
    with pytest.raises(InputError, match=message):
        load_network(file)


def test_a_truncated_checkpoint_is_refused(tmp_path):
    (file := tmp_path / "cut.safetensors").write_bytes(FORMAT_1.read_bytes()[:-1])
    with pytest.raises(InputError, match="not a whole"):
        load_network(file)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_fuzzed_note_is_refused_or_works(tmp_path):
    weights, file = Yolo(SPEC).state_dict(), tmp_path / "fuzzed.safetensors"
    note = {"format": 1, "task": "detect", "spec": SPEC, "info": {"input_size": list(SIZE)}}

    @settings(derandomize=True, deadline=None, max_examples=200, database=None)
    @given(places_in(note), json_values(["Conv", "activity", "relu"], st.integers(-2, 12)))
    def check(path, value):
        changed = json.dumps(with_value(note, path, value))
        safetensors.torch.save_file(weights, file, {"edgewatch": changed})
        with suppress(InputError):
            network, info = load_network(file)
            assert min(choose_size(None, info.get("input_size"), max(network.head.strides))) > 0

    check()


def test_training_pir_spares_a_detector_in_its_folder(tmp_path, capsys):
    save_checkpoint(file := tmp_path / "best.safetensors", Yolo(SPEC), {})
    assert main(["train", "pir", "--data", "simulated:1", "--out", str(tmp_path)]) == 2
    assert "another --out" in capsys.readouterr().err
    assert load_network(file).network.task == "detect"


def test_an_activity_model_goes_through_the_same_export(tmp_path):
    torch.manual_seed(0)
    network = ActivityNetwork({"architecture": "1dcnn-gru", "classes": ["walk", "fall"]}).eval()
    save_checkpoint(file := tmp_path / "pir.safetensors", network, {})
    bundle = export_model(file, tmp_path / "bundle")
    assert (bundle.manifest.task, len(bundle.manifest.graphs)) == ("activity", 1)
    window = torch.rand(*network.input_shape)
    expected = network(window).detach().numpy()
    assert run_graph(bundle, window.numpy())[0] == pytest.approx(expected, abs=1e-5)
