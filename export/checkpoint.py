"""Our own checkpoints: safetensors with a JSON note in the header, so no pickled code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from pydantic import StrictInt, TypeAdapter
from torch import nn

from edge.errors import InputError
from edge.manifest import Head
from edge.ops.files import write_atomically
from export.importing.pytorch import load_pt
from export.networks.activity import ActivityNetwork
from export.networks.yolo import Yolo

FORMAT = 1
NOTE_KEY = "edgewatch"
NETWORKS = {"detect": Yolo, "activity": ActivityNetwork}
_FROM_A_BAD_NOTE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class Checkpoint(NamedTuple):
    """`info` is free-form JSON. Export copies these keys into the bundle, where they are present:

    name, threshold, nms, nms_overlap, accuracy, training, and input_size as [height, width].
    """

    network: Any
    info: dict[str, Any]


def save_checkpoint(path: Path, network: nn.Module, info: Mapping[str, Any]) -> None:
    """Save a network that has a `task` and a JSON `spec`."""
    note = {"format": FORMAT, "task": network.task, "spec": network.spec, "info": dict(info)}
    weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    content = safetensors.torch.save(weights, {NOTE_KEY: json.dumps(note)})
    write_atomically(path, content, mode=0o644)


def load_network(path: Path) -> Checkpoint:
    """Read one of our checkpoints or a YOLO `.pt`, as a float32 network in evaluation mode."""
    with path.open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"
    if not is_safetensors:
        return Checkpoint(*load_pt(path))
    try:
        with safetensors.safe_open(path, "pt") as file:
            note = json.loads((file.metadata() or {})[NOTE_KEY])
        if note["format"] > FORMAT:
            raise InputError(
                f"{path} is a checkpoint of format {note['format']}, and this edgewatch reads up "
                f"to {FORMAT}. Upgrade edgewatch."
            )
        network = NETWORKS[note["task"]](note["spec"])
        network.load_state_dict(safetensors.torch.load_file(path))
        return _checked(Checkpoint(network.eval(), dict(note["info"])))
    except (safetensors.SafetensorError, *_FROM_A_BAD_NOTE) as error:
        raise InputError(f"{path} is not a whole edgewatch checkpoint: {error!r}") from error


def _checked(checkpoint: Checkpoint) -> Checkpoint:
    """Raises now for what building the network did not look at."""
    network, info = checkpoint
    TypeAdapter(tuple[StrictInt, StrictInt] | None).validate_python(info.get("input_size"))
    if network.task == "detect":
        Head.model_validate(network.head)
    return checkpoint
