"""Times the CPU back ends and thread layouts against each other. `tuning.build` runs it."""

import json
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from edge.bundle import Bundle, load_bundle
from edge.inference.backend import Backend, Candidate
from edge.inference.candidates import contenders, cpu_candidates
from edge.inference.child import serve
from edge.inference.opening import start

log = logging.getLogger("edge.inference.race")

_RACE_S = 0.6
# The likeliest candidate keeps its place unless another beats it by more than noise does.
_HEAD_START = 1.05


def _race(job: str) -> bytes:
    folder, cache_dir, name, precision, streams = json.loads(job)
    bundle = load_bundle(folder)
    field = cpu_candidates(bundle, name, precision, streams)
    fps = {str(each): _fps(bundle, each, Path(cache_dir)) for each in contenders(field)}
    log.debug("inferences per second: %s", fps)
    fps[str(field[0])] *= _HEAD_START
    return json.dumps(fps).encode()


def _fps(bundle: Bundle, candidate: Candidate, cache_dir: Path) -> float:
    """The rate with the machine to itself, or 0 if it fails."""
    tensor = np.random.default_rng(0).integers(0, 256, bundle.manifest.input_shape, np.uint8)

    def keep_busy(backend: Backend, until: float) -> int:
        count = 0
        with backend.stream() as stream:
            while time.monotonic() < until:
                stream.run(tensor)
                count += 1
        return count

    try:
        with closing(start(bundle, candidate, cache_dir)) as backend, ThreadPoolExecutor() as pool:
            began, until = _own_clock(), time.monotonic() + _RACE_S
            counts = [pool.submit(keep_busy, backend, until) for _ in range(backend.streams)]
            return sum(count.result() for count in counts) / (_own_clock() - began)
    except Exception as error:  # Each library has exception types of its own.
        log.debug("%s failed: %s", candidate, error)
        return 0.0


def _own_clock() -> float:
    """Seconds that pass only while a core works for us or is idle.

    The service may be busy during the race, and a winner by luck would be remembered for good.
    """
    allowed = os.sched_getaffinity(0)
    idle = sum(core.idle for n, core in enumerate(psutil.cpu_times(percpu=True)) if n in allowed)
    return (time.process_time() + idle) / len(allowed)


if __name__ == "__main__":
    serve(_race)
