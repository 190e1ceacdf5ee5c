"""The ways in which this machine could run a bundle, likeliest to be fastest first."""

import json
from importlib.util import find_spec
from pathlib import Path

from edge.bundle import Bundle
from edge.inference import machine
from edge.inference.backend import Candidate, Layout
from edge.inference.cache import CacheEntry

# More than this adds memory and no speed to networks of this size.
_MOST_STREAMS = _MOST_THREADS = 8
# One frame is copied in or decoded while the other is on the GPU.
_GPU_STREAMS = 2


def expects_tensorrt(bundle: Bundle) -> bool:
    """On a Jetson it is expected even if it is not installed, so that its absence is reported."""
    if bundle.manifest.task != "detect":
        return False
    return machine.is_jetson() or bool(find_spec("tensorrt") and find_spec("pycuda"))


def wanted_backend(bundle: Bundle, name: str | None) -> str | None:
    """None leaves the choice to the CPU back ends' speeds."""
    return name or ("tensorrt" if expects_tensorrt(bundle) else None)


def gpu_candidates(bundle: Bundle, precision: str | None, streams: int | None) -> list[Candidate]:
    int8 = ["int8"] if bundle.manifest.default_precision == "int8" else []
    layout = Layout(min(streams or _GPU_STREAMS, _GPU_STREAMS), 1)
    return [
        Candidate("tensorrt", graph, layout)
        for each in ([precision] if precision else [*int8, "fp16", "fp32"])
        if (graph := bundle.graph_for("tensorrt", each))
    ]


def cpu_candidates(
    bundle: Bundle, only: str | None, precision: str | None, streams: int | None
) -> list[Candidate]:
    """INT8 that failed its accuracy gate is not the default, so it is offered only by name."""
    precisions = [precision] if precision else [bundle.manifest.default_precision, "fp32"]
    layouts = _layouts(streams) if bundle.manifest.task == "detect" else [Layout(1, 1)]
    return [
        Candidate(name, graph, layout)
        for each in dict.fromkeys(precisions)
        for name in ([only] if only else cpu_backends(bundle))
        if (graph := bundle.graph_for(graph_target(name), each))
        for layout in layouts
    ]


def cpu_backends(bundle: Bundle) -> list[str]:
    if bundle.manifest.task != "detect" or not find_spec("openvino"):
        return ["onnxruntime"]
    return ["onnxruntime", "openvino"] if machine.is_arm() else ["openvino", "onnxruntime"]


def graph_target(name: str) -> str:
    """The manifest's name for this back end on this CPU."""
    if machine.is_arm():
        return "onnxruntime-arm" if name == "onnxruntime" else name
    return name if machine.has_vnni() else f"{name}-avx2"


def _layouts(most_streams: int | None) -> list[Layout]:
    cores = machine.usable_cores()
    most = min(most_streams or cores, cores, _MOST_STREAMS)
    counts = sorted({most, max(most // 2, 1), 1}, reverse=True)
    layouts = [Layout(count, min(cores // count, _MOST_THREADS)) for count in counts]
    # Waking a second thread for each small layer can cost more than it saves.
    return list(dict.fromkeys([*layouts, Layout(most, 1)]))


class Speeds:
    """The frames per second that each CPU candidate reached on this machine, if it was timed."""

    def __init__(self, bundle: Bundle, cache_dir: Path) -> None:
        graphs = [graph.file.sha256 for graph in bundle.manifest.graphs]
        libraries = [_installation(name) for name in cpu_backends(bundle)]
        here = machine.cpu_name(), machine.usable_cores()
        self._entry = CacheEntry(cache_dir, "speeds", graphs, libraries, here)
        self.fps: dict[str, float] = json.loads(self._entry.read() or "{}")

    def undecided(self, candidates: list[Candidate]) -> bool:
        field = contenders(candidates)
        return len(field) > 1 and any(str(candidate) not in self.fps for candidate in field)

    def ranked(self, candidates: list[Candidate]) -> list[Candidate]:
        """Fastest first; those never timed keep their order, after the others."""
        if self.undecided(candidates):
            return candidates
        return sorted(candidates, key=lambda candidate: -self.fps.get(str(candidate), 0))

    def remember(self, fps: dict[str, float]) -> None:
        self.fps = fps | self.fps  # a later race of fewer layouts must not upset an earlier one
        self._entry.write(json.dumps(self.fps).encode())


def contenders(candidates: list[Candidate]) -> list[Candidate]:
    """Those worth timing: float graphs that stand behind INT8 are only for when it fails."""
    return [each for each in candidates if each.graph.precision == candidates[0].graph.precision]


def _installation(module: str) -> tuple[str, int]:
    """Changes with an upgrade, and is much quicker to read than a version number."""
    spec = find_spec(module)
    return module, Path(spec.origin).stat().st_mtime_ns if spec and spec.origin else 0
