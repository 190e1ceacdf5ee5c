"""Opens the fastest back end that proves itself on the bundle's reference inputs."""

import logging
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from edge.bundle import Bundle
from edge.errors import InputError
from edge.inference.backend import Backend, BackendError, Candidate
from edge.inference.cache import default_cache_dir
from edge.inference.candidates import Speeds, cpu_candidates, gpu_candidates, wanted_backend
from edge.paths import printable_path

log = logging.getLogger(__name__)

# In units of `Bundle.reference_error`. Integer kernels round differently from each other, and
# every layer amplifies that; a broken back end scores 1 or more.
TOLERANCE = {"fp32": 0.05, "fp16": 0.15, "int8": 0.5}

_INSTALL_ADVICE = {
    "openvino": 'In the edgewatch checkout, run: pip install ".[openvino]"',
    "pycuda": 'In the edgewatch checkout, run: pip install ".[jetson]"',
    "tensorrt": "It comes with JetPack; make the virtual environment with --system-site-packages",
}


def open_backend(
    bundle: Bundle,
    *,
    name: str | None = None,
    precision: str | None = None,
    cache_dir: Path | None = None,
    streams: int | None = None,
    strict: bool = False,
    wait: bool = True,
    running: Backend | None = None,
) -> Backend:
    """A self-tested back end with at most `streams` streams.

    If `name` fails, or TensorRT where it is expected, the CPU takes over and `.problem` says why;
    with `strict`, a `name` that fails is an error. An engine build takes minutes: without `wait`,
    a cached engine or the CPU stands in for one that must be built, and `.provisional` is set.
    A `running` back end is returned as it is, if it is still the best.
    """
    cache_dir = cache_dir or default_cache_dir()
    wanted = wanted_backend(bundle, name)
    if strict and name and (reason := _why_missing(name)):
        raise InputError(reason)
    speeds = Speeds(bundle, cache_dir)
    on_gpu = gpu_candidates(bundle, precision, streams) if wanted == "tensorrt" else []
    on_cpu = [] if wanted == "tensorrt" else cpu_candidates(bundle, wanted, precision, streams)
    candidates = on_gpu + speeds.ranked(on_cpu)
    if not (strict and name):
        candidates += cpu_candidates(bundle, "onnxruntime", precision, streams)
    if not candidates:
        raise InputError(_why_no_graph(bundle, name, precision))
    unbuilt = [each for each in on_gpu if not wait and _needs_build(bundle, each, cache_dir)]
    ready = [each for each in candidates if each not in unbuilt]
    backend, failures = _first_that_works(bundle, ready or candidates, cache_dir, running)
    second_best = bool(unbuilt) and backend.candidate != on_gpu[0]
    backend.provisional = second_best or speeds.undecided(on_cpu)
    if wanted and backend.name != wanted and not unbuilt:
        reason = failures.get(wanted) or _why_no_graph(bundle, wanted, precision)
        backend.problem = f"{wanted} failed, so {backend.name} runs instead: {reason}"
    return backend


def start(bundle: Bundle, candidate: Candidate, cache_dir: Path) -> Backend:
    """Load one candidate and test it. Raises whatever its library raises."""
    if reason := _why_missing(candidate.name):
        raise BackendError(reason)
    module = import_module(f"edge.inference.{candidate.name}")
    with printable_path(bundle.path_of(candidate.graph)) as graph:
        streams = module.load(graph, candidate.layout, cache_dir)
    backend = Backend(candidate, streams)
    try:
        error = bundle.reference_error(candidate.graph, backend.run)
        if not error <= (limit := TOLERANCE[backend.precision]):
            raise BackendError(
                f"it failed the self-test: its outputs are off by {error:.2f}, and {limit} passes"
            )
    except BaseException:
        backend.close()
        raise
    log.debug("%s passed the self-test, off by %.4f", candidate, error)
    return backend


def _first_that_works(
    bundle: Bundle, candidates: list[Candidate], cache_dir: Path, running: Backend | None
) -> tuple[Backend, dict[str, str]]:
    failures: dict[str, str] = {}
    tried = set()
    for candidate in candidates:
        if running and running.candidate == candidate:
            return running, failures
        if (attempt := (candidate.name, candidate.graph.precision)) in tried:
            continue  # Another thread layout would fail alike.
        tried.add(attempt)
        try:
            return start(bundle, candidate, cache_dir), failures
        except InputError:
            raise
        except Exception as error:  # Each library has exception types of its own.
            reason = " ".join(str(error).split())[:500] or type(error).__name__
            if reason != failures.get(candidate.name):
                log.warning("%s cannot run the %s graph: %s", *attempt, reason)
            failures[candidate.name] = reason
    reasons = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
    raise BackendError(f"no back end can run {bundle.folder}. {reasons}")


def _needs_build(bundle: Bundle, candidate: Candidate, cache_dir: Path) -> bool:
    try:
        from edge.inference.tensorrt import load_cached

        streams = load_cached(bundle.path_of(candidate.graph), 1, cache_dir)
        for stream in streams:
            stream.close()
        return not streams
    except Exception:  # Starting the candidate fails in the same way, and reports it.
        return False


def _why_missing(name: str) -> str | None:
    for module in ["tensorrt", "pycuda"] if name == "tensorrt" else [name]:
        if not find_spec(module):
            return f"{module} is not installed. {_INSTALL_ADVICE.get(module, '')}".strip()
    return None


def _why_no_graph(bundle: Bundle, name: str | None, precision: str | None) -> str:
    held = ", ".join(f"{g.precision} for {'/'.join(g.targets)}" for g in bundle.manifest.graphs)
    kind = f"{precision} graph" if precision else "graph"
    advice = " Export with --calib to get INT8." if precision == "int8" else ""
    return f"{bundle.folder} has no {kind} for {name or 'this machine'}; it has {held}.{advice}"
