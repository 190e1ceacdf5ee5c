"""Opens a bundle: the folder that carries a model to the device."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from edge.arguments import user_path
from edge.errors import InputError
from edge.manifest import ANY_TARGET, FORMAT, File, Graph, Manifest
from edge.mistakes import first_problem

BUILT_IN = ("fall", "helmet", "pir")
BUILT_IN_FOLDER = Path(__file__).parent / "models"
MANIFEST_NAME = "manifest.json"
MAX_MANIFEST_BYTES = 4 << 20
MAX_BUNDLE_BYTES = 2 << 30
MAX_REFERENCE_BYTES = 256 << 20
SAMPLES_PER_OUTPUT = 2048
CODES_PER_LOGIT = 16

Run = Callable[[np.ndarray], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    def graph_for(self, target: str, precision: str) -> Graph | None:
        """The graph made for this target, or else the one that suits any."""
        for wanted in (target, ANY_TARGET):
            for graph in self.manifest.graphs:
                if graph.precision == precision and wanted in graph.targets:
                    return graph
        return None

    def path_of(self, graph: Graph) -> Path:
        return self.folder / graph.file.name

    def reference_error(self, graph: Graph, run: Run) -> float:
        """How far `run` is from what this graph gave at export, on the reference inputs.

        The unit is the spread of the outputs between those inputs: 0 is exact, and a back end
        that ignores its input scores about 1 or more, however well it reproduces the biases.
        """
        inputs, expected = self._reference(graph)
        if inputs.shape[1:] != self.manifest.input_shape:
            raise InputError(f"{self.folder} is damaged: its reference inputs do not fit its model")
        actual = np.stack([sample_outputs(outputs := run(tensor)) for tensor in inputs])
        if actual.shape != expected.shape or not np.isfinite(actual).all():
            return float("inf")
        # An 8-bit code may round either way, and unscaled it would drown out the logits beside it.
        is_code = np.repeat([each.itemsize == 1 for each in outputs], SAMPLES_PER_OUTPUT)
        units = np.where(is_code, 1 / CODES_PER_LOGIT, 1)
        errors = np.maximum(np.abs(actual - expected) - is_code, 0) * units
        expected = expected * units
        spread = float(np.linalg.norm(expected - expected.mean(axis=0)))
        # A barely trained network has no spread, and rounding alone would fail it.
        floor = float(np.linalg.norm(expected)) / 100 + 1e-9
        return float(np.linalg.norm(errors)) / max(spread, floor)

    def _reference(self, graph: Graph) -> tuple[np.ndarray, np.ndarray]:
        path = self.folder / self.manifest.reference.name
        try:
            with np.load(path) as arrays:
                if sum(entry.file_size for entry in arrays.zip.infolist()) > MAX_REFERENCE_BYTES:
                    raise ValueError(f"it unpacks to over {MAX_REFERENCE_BYTES >> 20} MB")
                return arrays["inputs"], arrays[graph.file.name]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged: {error}") from error


def sample_outputs(outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Values spread over every output. Whole outputs would outweigh the graph."""
    # Steps of the golden ratio never fall in line with a tensor's rows or channels.
    places = np.arange(SAMPLES_PER_OUTPUT) * 0.6180339887498949 % 1
    picked = [output.ravel()[(places * output.size).astype(int)] for output in outputs]
    return np.concatenate(picked).astype(np.float32)


def describe_file(path: Path) -> File:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return File(name=path.name, size=path.stat().st_size, sha256=digest.hexdigest())


def load_bundle(name_or_path: str | Path) -> Bundle:
    """Open and verify a bundle. A bare built-in name means the built-in; `./fall` is a folder."""
    built_in = name_or_path in BUILT_IN
    folder = BUILT_IN_FOLDER / name_or_path if built_in else user_path(name_or_path)
    manifest = read_manifest(folder)
    if sum(file.size for file in manifest.files) > MAX_BUNDLE_BYTES:
        raise InputError(f"{folder} is over the limit of {MAX_BUNDLE_BYTES >> 30} GB for a bundle")
    for file in manifest.files:
        _verify(folder, file)
    return Bundle(folder.resolve(), manifest)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    if not path.is_file():
        raise InputError(_why_no_bundle(folder))
    if path.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_MANIFEST_BYTES >> 20} MB")
    try:
        fields = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: it is not JSON in UTF-8 ({error})") from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{folder} is a bundle of format {version}, and this edgewatch reads up to {FORMAT}. "
            "Upgrade edgewatch."
        )
    try:
        return Manifest.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path} is not valid: {first_problem(error)}") from error


def _why_no_bundle(folder: Path) -> str:
    if folder.is_dir():
        return f"{folder} is not a bundle: it has no {MANIFEST_NAME}"
    if folder.exists():
        return f"{folder} is a file, not a bundle. Make one: edgewatch export {folder} --out BUNDLE"
    return f"no bundle at {folder}; the built-in ones are {', '.join(BUILT_IN)}"


def _verify(folder: Path, file: File) -> None:
    path = folder / file.name
    advice = "Copy the bundle again."
    if not path.is_file():
        raise InputError(f"{path} is missing from the bundle. {advice}")
    if path.resolve().parent != folder.resolve():
        raise InputError(f"{path} is a link that leads outside the bundle")
    if (size := path.stat().st_size) != file.size:
        raise InputError(f"{path} is truncated or changed: {size} bytes, not {file.size}. {advice}")
    if describe_file(path).sha256 != file.sha256:
        raise InputError(f"{path} is damaged: its SHA-256 is not the manifest's. {advice}")
