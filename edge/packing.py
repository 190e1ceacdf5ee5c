"""Writes bundles: the counterpart of `edge.bundle`, for export, calibration and tests."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from edge.bundle import MANIFEST_NAME, Bundle, Run, load_bundle, read_manifest, sample_outputs
from edge.manifest import (
    ANY_TARGET,
    FORMAT,
    Description,
    Encoding,
    File,
    Graph,
    Manifest,
    Precision,
)

REFERENCE_INPUTS = 3


def write_bundle(folder: Path, model: Description, fp32: bytes) -> Bundle:
    """Start a bundle in a new or empty folder, with its FP32 graph."""
    folder.mkdir(parents=True, exist_ok=True)
    fields = {"format": FORMAT, **model.model_dump(), "graphs": []}
    graph = Graph(file=_store(folder, "fp32.onnx", fp32), precision="fp32", targets=[ANY_TARGET])
    return _add(folder, fields, {"inputs": reference_inputs(model)}, graph)


def add_graph(
    folder: Path,
    targets: Sequence[str],
    precision: Precision,
    onnx: bytes,
    outputs: Sequence[Encoding] = (),
) -> Bundle:
    """Add a graph, and record what it gives on the reference inputs."""
    manifest = read_manifest(folder)
    with np.load(folder / manifest.reference.name) as stored:
        arrays = dict(stored)
    file = _store(folder, f"{precision}-{targets[0]}.onnx", onnx)
    graph = Graph(file=file, precision=precision, targets=list(targets), outputs=list(outputs))
    bundle = _add(folder, manifest.model_dump(), arrays, graph)
    if bundle.manifest.reference != manifest.reference:
        (folder / manifest.reference.name).unlink()
    return bundle


def update_manifest(folder: Path, **changes: Any) -> Bundle:
    return _save(folder, read_manifest(folder).model_dump() | changes)


def _add(folder: Path, fields: dict[str, Any], arrays: dict[str, Any], graph: Graph) -> Bundle:
    run = runner((folder / graph.file.name).read_bytes())
    results = [run(tensor) for tensor in arrays["inputs"]]
    arrays[graph.file.name] = np.stack([sample_outputs(outputs) for outputs in results])
    graph = graph.model_copy(update={"output_shapes": [list(each.shape) for each in results[0]]})
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    reference = _store(folder, "reference.npz", packed.getvalue())
    return _save(folder, fields | {"graphs": [*fields["graphs"], graph], "reference": reference})


def _store(folder: Path, name: str, content: bytes) -> File:
    """The hash in the name lets a new bundle's files lie beside an old one's until the switch."""
    sha256 = hashlib.sha256(content).hexdigest()
    name = name.replace(".", f"-{sha256[:8]}.")
    (folder / name).write_bytes(content)
    return File(name=name, size=len(content), sha256=sha256)


def _save(folder: Path, fields: dict[str, Any]) -> Bundle:
    manifest = Manifest(**fields)
    text = manifest.model_copy(update={"format": manifest.oldest_format}).model_dump_json(indent=1)
    (folder / MANIFEST_NAME).write_text(text + "\n", encoding="utf-8")
    return load_bundle(folder)


def runner(onnx: bytes) -> Run:
    """Run a graph as written. Fused integer kernels would bring in this CPU's own overflows."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # errors arrive as exceptions
    session = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {name: tensor})


def reference_inputs(model: Description) -> np.ndarray:
    """Synthetic inputs, so that a bundle holds nothing of anyone's room."""
    if model.task == "detect":
        return synthetic_frames(REFERENCE_INPUTS, model.input_size)[:, None]
    random = np.random.default_rng(0)
    shape = (REFERENCE_INPUTS, *model.input_shape)
    # From a slow swell to a quick shiver, each in a burst amid noise, scaled as PIR windows are.
    phase = np.linspace(0, 1, shape[2])[:, None]
    cycles = np.geomspace(4, 40, REFERENCE_INPUTS).reshape(-1, 1, 1, 1)
    waves = np.sin(2 * np.pi * cycles * phase) * np.sin(2 * np.pi * phase) ** (2 * (cycles // 4))
    return np.clip(0.5 + waves / 2 + random.normal(0, 0.02, shape), 0, 1).astype(np.float32)


def synthetic_frames(count: int, size: tuple[int, int]) -> np.ndarray:
    """Coloured ellipses of many sizes: they stir every level of a detector, and compress well."""
    random = np.random.default_rng(0)
    frames = np.empty((count, *size, 3), np.uint8)
    for frame in frames:
        frame[:] = random.integers(60, 200, 3)
        for reach in np.geomspace(0.4, 0.02, 40) * min(size):
            centre = random.integers(size[::-1]).tolist()
            axes = (random.uniform(0.3, 1, 2) * reach).astype(int).tolist()
            colour = random.integers(20, 256, 3).tolist()
            cv2.ellipse(frame, centre, axes, random.uniform(0, 180), 0, 360, colour, cv2.FILLED)
    return frames
