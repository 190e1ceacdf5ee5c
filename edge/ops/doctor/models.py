"""Whether each model loads, suits its rules, and is fast enough for its cameras."""

import time
from contextlib import closing
from itertools import repeat, takewhile

import numpy as np

from edge.bundle import load_bundle
from edge.errors import EdgewatchError
from edge.inference.machine import is_jetson
from edge.ops.doctor.results import GOOD_FPS, Box, Result, Results, fail, ok, warn
from edge.ops.model_checks import build_for_service, check_fit, tasks_in_use
from edge.ops.models import ModelStore
from edge.vision.detector import Detector

TIMED_S = 1.0
LEAST_FPS = 2
MODEL_FIX = (
    "Correct `model`, or install a good bundle: `edgewatch model install BUNDLE --name NAME`."
)
BACKEND_FIX = "Install what it names, or set `backend` under [inference] to one that works."


def check_models(box: Box) -> Results:
    config, store = box.config, ModelStore(box.config.state_dir)
    fps: dict[str, float] = {}
    for model, task in tasks_in_use(config).items():
        try:
            bundle = load_bundle(store.resolve(model))
            check_fit(config, model, bundle)
            with closing(build_for_service(config, model, bundle)) as backend:
                if task == "detect":
                    fps[model] = _frames_per_second(Detector(bundle, backend))
            rollback = store.history(model).last_rollback
        except (EdgewatchError, OSError) as error:
            yield fail(f"{model}: {error}", MODEL_FIX)
            continue
        if backend.problem:
            yield fail(f"{model}: {backend.problem}", BACKEND_FIX)
        else:
            yield ok(f"{model}: hashes and self-test pass on {backend.candidate}")
        if rollback and not rollback.endswith("on request"):
            yield warn(f"{model} was rolled back from {rollback}", "Install a mended bundle.")
    used = [model for camera in config.cameras.values() for model in camera.models]
    if used and set(used) <= set(fps):
        yield judge_speed(1 / sum(1 / fps[model] for model in used))


def judge_speed(fps: float) -> Result:
    message = f"speed: {fps:.1f} FPS for each camera when all are busy"
    if fps >= GOOD_FPS:
        return ok(message)
    faster = "choose a faster `nvpmodel` mode" if is_jetson() else "use an INT8 bundle"
    fix = f"Cool the board, {faster}, export at a smaller --imgsz, or give this box fewer cameras."
    return (warn if fps >= LEAST_FPS else fail)(f"{message}; falls need {GOOD_FPS}", fix)


def _frames_per_second(detector: Detector) -> float:
    frame, began = np.full((720, 1280, 3), 114, np.uint8), time.monotonic()
    frames = takewhile(lambda _: time.monotonic() - began < TIMED_S, repeat(frame))
    return max(1, sum(1 for _ in detector.detect_all(frames))) / (time.monotonic() - began)
