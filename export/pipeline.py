"""From a model file to a bundle: read, write the graphs, check them, publish."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from edge.bundle import Bundle, Run, load_bundle
from edge.errors import EdgewatchError, InputError
from edge.manifest import Description
from edge.mistakes import first_problem
from edge.packing import add_graph, reference_inputs, runner, write_bundle
from export.destination import staged
from export.graphs.floats import to_fp16
from export.importing.onnx_file import from_onnx
from export.sources import Size, Source, from_checkpoint

# Largest difference allowed in any output, as a share of that output's largest value.
FP32_TOLERANCE = 1e-3
FP16_TOLERANCE = 0.1

log = logging.getLogger(__name__)


def export_model(
    model: Path,
    out: Path,
    size: Size | None = None,
    *,
    quantise: Callable[[Path], object] | None = None,
    **overrides: Any,
) -> Bundle:
    """`quantise` adds to the bundle before it is published. `overrides` go in the manifest."""
    with staged(out) as folder:
        source = _read(model, size, overrides.get("classes"))
        description = _describe(model, source, overrides)
        fp32 = source.graph.SerializeToString()
        error = _difference(description, runner(fp32), source.run)
        if not error <= FP32_TOLERANCE:
            raise EdgewatchError(
                f"the ONNX graph does not compute what {model} does: its outputs are off by "
                f"{error:.2g} of their range. No bundle was written."
            )
        log.info("FP32 matches %s to %.1g of the outputs' range", model.name, error)
        write_bundle(folder, description, fp32)
        if description.task == "detect":
            _add_fp16(folder, description, fp32)
        if quantise:
            quantise(folder)
    return load_bundle(out)


def _read(model: Path, size: Size | None, classes: list[str] | None) -> Source:
    if not model.is_file():
        problem = "is a folder" if model.is_dir() else "does not exist"
        raise InputError(f"{model} {problem}: MODEL is a checkpoint or an .onnx file")
    with model.open("rb") as stream:
        if stream.read(23) == b"version https://git-lfs":
            raise InputError(f"{model} is only a Git LFS pointer. Fetch the file: git lfs pull")
    if model.suffix.lower() == ".onnx":
        return from_onnx(model, size, classes)
    return from_checkpoint(model, size)


def _describe(model: Path, source: Source, overrides: dict[str, Any]) -> Description:
    classes = source.fields["classes"]
    if len(given := overrides.get("classes", classes)) != len(classes):
        raise InputError(f"--classes gives {len(given)} names, but {model} has {len(classes)}")
    if given == [str(index) for index in range(len(given))]:
        log.warning("%s does not name its classes, and rules need names: see --classes", model)
    name = "".join(filter(str.isprintable, model.stem))[:64].strip() or "model"
    try:
        return Description(**{"name": name, **source.fields, **overrides})
    except ValidationError as error:
        problem = first_problem(error)
        advice = " (--classes renames them)" if problem.startswith("classes") else ""
        raise InputError(f"cannot export {model}: {problem}{advice}") from error


def _add_fp16(folder: Path, description: Description, fp32: bytes) -> None:
    fp16 = to_fp16(fp32)
    if _difference(description, runner(fp16), runner(fp32)) <= FP16_TOLERANCE:
        add_graph(folder, ["tensorrt"], "fp16", fp16)
    else:
        log.warning("this model does not fit in FP16, so the bundle has no FP16 graph")


def _difference(description: Description, actual: Run, expected: Run) -> float:
    """NaN if either gives a NaN."""
    pairs: Sequence[tuple[np.ndarray, np.ndarray]] = [
        pair
        for tensor in reference_inputs(description)
        for pair in zip(actual(tensor), expected(tensor), strict=True)
    ]
    return float(np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-6) for a, b in pairs]))
