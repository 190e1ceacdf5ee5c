"""What a bundle says about itself, in its manifest.json."""

import math
import re
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from edge.settings import Name

FORMAT = 2
ANY_TARGET = "any"
MAX_CLASSES = 10_000
MAX_SIDE = 4096
BOX_BRANCH_KERNELS = (3, 3, 1)  # of the convolutions that give a `distances` head its sides

Precision = Literal["fp32", "fp16", "int8"]
Nms = Literal["iou", "diou", "none"]
Share = Annotated[float, Field(gt=0, lt=1)]


class Record(BaseModel):
    """Unknown keys are skipped, so that a later release can add some without a new format."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class File(Record):
    name: str
    size: PositiveInt
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")

    @field_validator("name")
    @classmethod
    def _plain(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name):
            raise ValueError("expected the plain name of a file inside the bundle")
        return name


class Encoding(Record):
    """How a graph packs a raw head, as an INT8 graph may to keep it out of float.

    The value is `stored * scale + offset`, with one scale and offset, or one for each channel.

    A head may instead be `deferred`: its last convolutions are left to the decoder, which needs
    them in few cells. The graph gives their 8-bit input [1, H, W, F], then for each its weights and
    bias [kernel height * kernel width * inputs + 1, outputs].

    anchors    one 1x1 convolution. Objectness [1, H, W, anchors] comes before its input.
    distances  the sides' whole branch, with SiLU between its layers. This takes format 2.
    """

    scale: list[PositiveFloat] = Field(default=[1.0], min_length=1)
    offset: list[float] = Field(default=[0.0], min_length=1)
    channels_last: bool = False
    deferred: bool = False
    padding: int = Field(default=0, ge=-128, le=255)  # a deferred input's code for zero

    def output_count(self, layout: str) -> int:
        if not self.deferred:
            return 1
        return 3 if layout == "anchors" else 1 + len(BOX_BRANCH_KERNELS)


class Graph(Record):
    file: File
    precision: Precision
    targets: list[str] = Field(min_length=1)
    output_shapes: list[list[int]] = []
    outputs: list[Encoding] = []  # one for each raw head, or none where all are plain floats


class Head(Record):
    """How to read a detector's outputs, with C classes and a level of H x W cells per stride.

    anchors    per level [1, anchors * (5 + C), H, W]: logits of box, objectness and classes
    distances  per level [1, 4 * bins, H, W] to the box's sides, then [1, C, H, W] of logits
    rows       [1, N, 5 + C]: centre and size in pixels, objectness, class scores
    columns    [1, 4 + C, N]: centre and size in pixels, class scores
    boxes      [1, N, 6]: corners in pixels, score, class
    """

    layout: Literal["anchors", "distances", "rows", "columns", "boxes"]
    strides: list[PositiveInt] = Field(default=[], max_length=8)
    anchors: list[list[tuple[PositiveFloat, PositiveFloat]]] = []  # per level, in input pixels
    bins: int = Field(default=1, ge=1, le=256)

    def channel_groups(self, classes: int) -> list[tuple[int, int]]:
        """For each raw output, its number of anchors and the channels of each."""
        if self.layout == "anchors":
            return [(len(level), 5 + classes) for level in self.anchors]
        return [(1, 4 * self.bins), (1, classes)] * len(self.strides)

    @model_validator(mode="after")
    def _levels_agree(self) -> "Head":
        if self.layout in ("anchors", "distances") and not self.strides:
            raise ValueError("expected a stride for each level")
        counts = [len(level) for level in self.anchors]
        if self.layout == "anchors" and (
            len(counts) != len(self.strides) or not 1 <= min(counts) <= max(counts) <= 16
        ):
            raise ValueError("expected 1 to 16 anchors for each stride")
        return self


class Description(Record):
    """The model, whichever graph runs it."""

    name: Name
    task: Literal["detect", "activity"]
    classes: list[Name] = Field(min_length=1, max_length=MAX_CLASSES)
    input_shape: tuple[PositiveInt, ...]  # detect: uint8 BGR (1, H, W, 3); activity: float32
    head: Head | None = None
    nms: Nms = "iou"
    nms_overlap: Share = 0.45
    threshold: Share = 0.25
    default_precision: Precision = "fp32"
    accuracy: dict[str, Any] = {}
    training: dict[str, Any] = {}

    @property
    def input_size(self) -> tuple[int, int]:
        """A detector's input height and width."""
        return self.input_shape[1], self.input_shape[2]

    @model_validator(mode="after")
    def _input_suits_task(self) -> "Description":
        shape = self.input_shape
        if self.task == "activity":
            if len(shape) != 3 or math.prod(shape) > MAX_SIDE**2:
                raise ValueError("expected an input shape of (1, samples, channels)")
        elif self.head is None:
            raise ValueError("a detector needs a head")
        elif len(shape) != 4 or (shape[0], shape[3]) != (1, 3) or max(shape) > MAX_SIDE:
            raise ValueError(f"expected an input shape of (1, H, W, 3), at most {MAX_SIDE} a side")
        return self


class Manifest(Description):
    format: Literal[1, 2]
    graphs: list[Graph] = Field(min_length=1, max_length=16)
    reference: File

    @property
    def files(self) -> list[File]:
        return [self.reference, *(graph.file for graph in self.graphs)]

    @property
    def oldest_format(self) -> int:
        """The first format that can hold this bundle, so that the most devices can read it."""
        deferred = any(each.deferred for graph in self.graphs for each in graph.outputs)
        return 2 if deferred and self.head and self.head.layout == "distances" else 1

    @model_validator(mode="after")
    def _graphs_suit_model(self) -> "Manifest":
        if all(graph.precision != self.default_precision for graph in self.graphs):
            raise ValueError(f"no graph has the default precision, {self.default_precision}")
        for graph in self.graphs:
            if graph.output_shapes and not self._describes(graph):
                raise ValueError(
                    f"{len(self.classes)} classes, this head and this input do not fit the "
                    f"outputs of {graph.file.name}. Classes may be renamed, not added or removed."
                )
        return self

    def _describes(self, graph: Graph) -> bool:
        classes, shapes = len(self.classes), graph.output_shapes
        if self.task == "activity" or self.head is None:
            return shapes[0][-1:] == [classes]
        if self.head.layout in ("rows", "columns", "boxes"):
            axis, size = {"rows": (2, 5 + classes), "columns": (1, 4 + classes), "boxes": (2, 6)}[
                self.head.layout
            ]
            return shapes[0][axis : axis + 1] == [size]
        groups = self.head.channel_groups(classes)
        encodings = graph.outputs or [Encoding()] * len(groups)
        expected: list[list[int]] = []
        for index, (group, encoding) in enumerate(zip(groups, encodings, strict=True)):
            stride = self.head.strides[index * len(self.head.strides) // len(groups)]
            cells = [side // stride for side in self.input_size]
            own = shapes[len(expected) :][: encoding.output_count(self.head.layout)]
            if len(own) < encoding.output_count(self.head.layout):
                return False
            widths = [math.prod(shape[-1:]) for shape in own]
            expected += _shapes_of(encoding, self.head.layout, cells, group, widths)
        return shapes == expected


def _shapes_of(
    encoding: Encoding, layout: str, cells: list[int], group: tuple[int, int], widths: list[int]
) -> list[list[int]]:
    """A head's outputs. Only a deferred head's inner `widths` are the graph's to choose."""
    channels = math.prod(group)
    if not encoding.deferred:
        return [[1, *cells, channels] if encoding.channels_last else [1, channels, *cells]]
    if layout == "anchors":
        return [[1, *cells, group[0]], [1, *cells, widths[1]], [widths[1] + 1, channels]]
    layers = zip(BOX_BRANCH_KERNELS, pairwise([*widths[:-1], channels]), strict=True)
    return [[1, *cells, widths[0]], *([k * k * ins + 1, outs] for k, (ins, outs) in layers)]
