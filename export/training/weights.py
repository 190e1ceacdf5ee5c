"""The network that a run starts from."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from calibration.metrics import spelling
from edge.errors import InputError
from export.checkpoint import load_network
from export.networks.mobilenet import load_imagenet_weights
from export.networks.yolo import Yolo
from export.training.anchors import kmeans_anchors
from export.training.data import Pool
from export.training.recipes import Recipe
from export.training.specs import network_spec

LEAST_SHARE_LOADED = 0.1
SHARED_ROWS = 5  # of each anchor's outputs, the box and the objectness suit any classes

log = logging.getLogger(__name__)


def scaled_like(recipe: Recipe, weights: Path) -> Recipe:
    """The recipe at the width and depth of a YOLOv5 checkpoint, so that its weights fit."""
    tensors = _load_detector(weights).state_dict()
    # The deepest stage has 512 channels and 9 bottlenecks at a scale of 1.
    bottlenecks = {name.split(".")[3] for name in tensors if name.startswith("model.6.m.")}
    if recipe.network != "yolov5" or not bottlenecks:
        return recipe
    width = len(tensors["model.5.conv.weight"]) / 512
    return replace(recipe, width=width, depth=round(len(bottlenecks) / 9, 2))


def initial_network(recipe: Recipe, classes: list[str], pool: Pool, weights: Path | None) -> Yolo:
    spec = network_spec(recipe, classes)
    if recipe.kmeans_anchors:
        fit = (pool.sizes.new_tensor(recipe.imgsz[::-1]) / pool.sizes).amin(-1)
        sizes = (pool.boxes[..., 2:4] - pool.boxes[..., :2]) * fit[:, None, None]
        sizes = sizes[(sizes.amin(-1) > 0) & (pool.boxes[..., 5] == 0)].clamp(min=2)
        anchors = kmeans_anchors(sizes.cpu().numpy(), 3 * len(spec["anchors"]), recipe.seed)
        spec["anchors"] = anchors.round(1).reshape(-1, 3, 2).tolist()
    torch.manual_seed(recipe.seed)
    network = Yolo(spec)
    if weights:
        _transfer(_load_detector(weights), network, weights)
    elif recipe.imagenet:
        load_imagenet_weights(network)
    return network


def _load_detector(path: Path) -> Any:
    network = load_network(path).network
    if network.task != "detect" or network.head.layout != "anchors":
        raise InputError(f"{path} is neither a YOLOv5 checkpoint nor one of our detectors'")
    return network


@torch.no_grad()
def _transfer(source: Yolo, network: Yolo, path: Path) -> None:
    """Copies every tensor whose name and shape agree, and the heads' rows that still apply."""
    own, head = network.state_dict(), f"model.{len(network.model) - 1}."
    fitting = {
        name: value
        for name, value in source.state_dict().items()
        if name in own and own[name].shape == value.shape and not name.startswith(head)
    }
    share = sum(v.numel() for v in fitting.values()) / sum(v.numel() for v in own.values())
    if share < LEAST_SHARE_LOADED:
        raise InputError(f"{path} is another kind or size of network: {share:.0%} of it fits")
    network.load_state_dict(fitting, strict=False)
    log.info("%.0f%% of the weights start from %s", 100 * share, path)

    ours, theirs = (list(map(spelling, each.classes)) for each in (network, source))
    common = [name for name in ours if name in theirs]
    new_rows, old_rows = (
        [*range(SHARED_ROWS), *(SHARED_ROWS + names.index(name) for name in common)]
        for names in (ours, theirs)
    )
    for new, old in zip(
        network.model[-1].parameters(), source.model[-1].parameters(), strict=False
    ):
        new = new.unflatten(0, (-1, SHARED_ROWS + len(network.classes)))
        old = old.unflatten(0, (-1, SHARED_ROWS + len(source.classes)))
        if (len(new), new.shape[2:]) == (len(old), old.shape[2:]):
            new[:, new_rows] = old[:, old_rows]
