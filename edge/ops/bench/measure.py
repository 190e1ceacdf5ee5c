"""Times the detector that ships, on one stream and then flat out. Every frame is inferred."""

import math
import re
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from edge.bundle import Bundle
from edge.inference import machine
from edge.inference.tuning import build
from edge.memory import return_free_memory
from edge.ops.board import read_board
from edge.vision.address import parse_address
from edge.vision.detector import Detector
from edge.vision.sources import read_frames

STAGES = ("read", "prepare", "infer", "decode")
HEADROOM = 0.75  # of the measured rate; the rest is left for rules, delivery and hot days

_WARM_UP_RUNS = 5
_FEWEST_FRAMES = 50
_STAGE_FRAMES = 150
_STAGE_SECONDS = 5
_DEFAULT_SECONDS = 30
_SAMPLE_EVERY_S = 1.0

Figures = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """With neither limit, the source is played once, for at most `_DEFAULT_SECONDS`."""

    source: str
    frames: int | None = None
    seconds: float | None = None
    camera_fps: float = 10

    def images(self) -> Generator[np.ndarray, None, None]:
        """A source that ends too soon for the limits starts again."""
        wanted = self.frames or (math.inf if self.seconds else _FEWEST_FRAMES)
        count = 0
        while count < wanted:
            for frame in read_frames(self.source):
                yield frame.image
                if (count := count + 1) == self.frames:
                    return


def measure(bundle: Bundle, plan: Plan, threshold: float | None, **options: Any) -> Figures:
    with closing(plan.images()) as images:
        first = next(images)  # A bad source fails before an engine is built for it.
    with closing(build(bundle, **options)) as backend:
        return_free_memory()  # as the service does after loading
        flat_out = _flat_out(_warmed(Detector(bundle, backend, threshold), first), plan)
    memory = _peak_memory_mb()
    options |= {"name": backend.name, "precision": backend.precision, "streams": 1}
    with closing(build(bundle, **options)) as single:
        one_stream = _one_stream(_warmed(Detector(bundle, single, threshold), first), plan)
    # A camera sets the pace itself, so its rate says nothing about this box.
    live = not Path(plan.source).exists() and parse_address(plan.source).live
    capacity = 1000 / one_stream["latency_ms_p50"] if live else flat_out["fps"]
    return {
        "model": bundle.manifest.name,
        "input": "{}x{}".format(*bundle.manifest.input_size),
        "source": f"{first.shape[1]}x{first.shape[0]}",
        "live": live,
        "cpu": machine.cpu_name(),
        "cores": machine.usable_cores(),
        "backend": backend.name,
        "precision": backend.precision,
        "streams": backend.streams,
        "threads": backend.threads,
        "problem": backend.problem,
        **flat_out,
        **one_stream,
        "rss_mb": memory,
        "camera_fps": plan.camera_fps,
        "cameras": int(HEADROOM * capacity / plan.camera_fps),
    }


def _warmed(detector: Detector, image: np.ndarray) -> Detector:
    for _ in detector.detect_all([image] * _WARM_UP_RUNS * detector.backend.streams):
        pass
    return detector


def _flat_out(detector: Detector, plan: Plan) -> Figures:
    limit = plan.seconds or (math.inf if plan.frames else _DEFAULT_SECONDS)
    timeline = []
    count = objects = sampled_count = 0
    elapsed = sampled_at = 0.0
    cpu_began, began = time.process_time(), time.perf_counter()
    with closing(detector.detect_all(plan.images())) as results:
        for _, found in results:
            count, objects, elapsed = count + 1, objects + len(found), time.perf_counter() - began
            if elapsed - sampled_at >= _SAMPLE_EVERY_S:
                fps = (count - sampled_count) / (elapsed - sampled_at)
                timeline.append({"time": round(elapsed, 1), "fps": round(fps, 1), **read_board()})
                sampled_count, sampled_at = count, elapsed
            if elapsed >= limit:
                break
        cpu = time.process_time() - cpu_began
    return {
        "frames": count,
        "objects": objects,
        "seconds": round(elapsed, 3),
        "fps": round(count / elapsed, 2),
        "cpu_percent": round(100 * cpu / elapsed),
        "cpu_ms_per_frame": round(1000 * cpu / count, 2),
        "board": _worst_of(timeline or [read_board()]),
        "timeline": timeline,
    }


def _one_stream(detector: Detector, plan: Plan) -> Figures:
    """Latency runs from a decoded frame to its boxes, with the whole machine for that frame."""
    laps = []
    with closing(plan.images()) as images, detector.backend.stream() as stream:
        began = asked = time.perf_counter()
        for image in islice(images, _STAGE_FRAMES):
            read = time.perf_counter()
            tensor, placement = detector.prepare(image)
            prepared = time.perf_counter()
            outputs = stream.run(tensor)
            inferred = time.perf_counter()
            detector.decode(outputs, placement)
            laps.append((asked, read, prepared, inferred, asked := time.perf_counter()))
            if asked - began > _STAGE_SECONDS:
                break
    stage_ms = 1000 * np.diff(laps)
    latency = _percentiles(stage_ms[:, 1:].sum(axis=1))
    return {
        **{f"latency_ms_{name}": value for name, value in latency.items()},
        "stages_ms": dict(zip(STAGES, map(_percentiles, stage_ms.T), strict=True)),
    }


def _percentiles(values: np.ndarray) -> dict[str, float]:
    return {f"p{rank}": round(float(np.percentile(values, rank)), 3) for rank in (50, 95, 99)}


def _worst_of(samples: Iterable[Figures]) -> Figures:
    board: Figures = {}
    for sample in samples:
        for name in sample.keys() & {"temperature_c", "power_w"}:
            board[name] = max(board.get(name, -math.inf), sample[name])
        if "throttled" in sample:
            board["throttled"] = sorted({*board.get("throttled", []), *sample["throttled"]})
    return board


def _peak_memory_mb() -> float:
    """`getrusage` would count the memory of whatever started us, if that was more."""
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kibibytes[0]) / 1024, 1)
