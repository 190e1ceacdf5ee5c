import pytest
import torch

from edge.errors import InputError
from export.checkpoint import load_network, save_checkpoint
from export.networks.yolo import Yolo
from export.training.recipes import PAPERS, RECIPES, Recipe
from export.training.specs import network_spec
from export.training.weights import initial_network, scaled_like
from tests.support.common import shared_data

IMAGE = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "own.safetensors"
    save_checkpoint(path, Yolo(network_spec(Recipe(width=0.125), ["person", "cat"])), {})
    return path


@pytest.mark.parametrize("source", ["own", "yolov5n"])
def test_a_known_class_is_found_as_before_from_the_first_step(own, source):
    path = own if source == "own" else shared_data("weights/yolov5n.pt")
    recipe = scaled_like(PAPERS["fall"][0], path)
    network = initial_network(recipe, ["new", "Person"], None, path).eval()
    for new, old in zip(network(IMAGE), load_network(path).network(IMAGE), strict=True):
        new, old = new.unflatten(1, (3, -1)), old.unflatten(1, (3, -1))
        assert torch.allclose(new[:, :, [0, 1, 2, 3, 4, 6]], old[:, :, :6], atol=1e-3)


def test_another_kind_of_network_is_refused(own):
    with pytest.raises(InputError, match="another kind"):
        initial_network(scaled_like(RECIPES["obstacles"], own), ["a"], None, own)
