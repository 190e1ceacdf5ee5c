"""Runs in the peers' environment: their detection loops, as their documentation writes them.

loops.py speed MODEL HEIGHT WIDTH VIDEO FRAMES    prints {} at the first result, then the figures
loops.py boxes MODEL HEIGHT WIDTH LIST            prints a row for each box of each listed image
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

Size = tuple[int, int]

WARM_UP_FRAMES = 10
LATENCY_FRAMES = 60


def prepare_yolov5() -> None:
    """Let yolov5 7.0.14 load local files with today's libraries. Its loop is untouched."""
    import yolov5

    sys.path.append(str(Path(yolov5.__file__).parent))  # Checkpoints name a top-level `models`.
    for module in (yolov5.models.common, yolov5.utils.downloads):
        module.attempt_download_from_hub = lambda *_, **__: None


def yolov5_input(image: np.ndarray, size: Size) -> torch.Tensor:
    from yolov5.utils.augmentations import letterbox

    planes = letterbox(image, size, auto=False)[0].transpose(2, 0, 1)[::-1]
    return torch.from_numpy(np.ascontiguousarray(planes)).float().div_(255)[None]


def frames_of(video: str) -> Iterator[np.ndarray]:
    capture = cv2.VideoCapture(video)
    while capture.grab():
        yield capture.retrieve()[1]


class Yolov5:
    def __init__(self, model: str, size: Size, for_eval: bool) -> None:
        prepare_yolov5()
        from yolov5.models.common import DetectMultiBackend
        from yolov5.utils import general

        if "openvino" in model:
            import openvino

            sys.modules["openvino.runtime"] = openvino  # its name until 2025
        self._network, self._size, self._general = DetectMultiBackend(model), size, general
        evaluation = {"conf_thres": 0.001, "iou_thres": 0.6, "multi_label": True}
        self._options = evaluation if for_eval else {}

    @torch.inference_mode()
    def detect(self, image: np.ndarray) -> Any:
        raw = self._network(yolov5_input(image, self._size))
        rows = self._general.non_max_suppression(raw, **self._options)[0]
        self._general.scale_boxes(self._size, rows[:, :4], image.shape)
        return rows

    def watch(self, video: str) -> Iterator[Any]:
        return map(self.detect, frames_of(video))


class Ultralytics:
    def __init__(self, model: str, size: Size, for_eval: bool) -> None:
        from ultralytics import YOLO

        self._model = YOLO(model, task="detect")
        self._options = {"imgsz": size, "verbose": False, "conf": 0.001 if for_eval else 0.25}

    def detect(self, image: np.ndarray) -> Any:
        return self._model.predict(image, **self._options)[0].boxes.data

    def watch(self, video: str) -> Iterator[Any]:
        return self._model.predict(video, stream=True, **self._options)


def speed(peer: Yolov5 | Ultralytics, video: str, frames: int) -> Iterator[dict[str, float]]:
    results = peer.watch(video)
    next(results)
    yield {}
    sum(1 for _ in islice(results, WARM_UP_FRAMES))
    began = time.perf_counter()
    fps = sum(1 for _ in islice(results, frames)) / (time.perf_counter() - began)
    results = iter(())  # Ultralytics holds a lock until its stream is dropped.
    times = []
    for image in islice(frames_of(video), LATENCY_FRAMES):
        began = time.perf_counter()
        peer.detect(image)
        times.append(time.perf_counter() - began)
    yield {"fps": fps, "latency_ms_p50": 1000 * statistics.median(times)}


def main(job: str, model: str, height: str, width: str, source: str, frames: str = "0") -> None:
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The peers log to standard output.
    size = int(height), int(width)
    package = Yolov5 if Path(model).name.startswith("yolov5") else Ultralytics
    peer = package(model, size, for_eval=job == "boxes")
    lines: Iterator[Any]
    if job == "speed":
        lines = speed(peer, source, int(frames))
    else:
        files = Path(source).read_text().splitlines()
        lines = (peer.detect(np.asarray(cv2.imread(file))).tolist() for file in files)
    for line in lines:
        print(json.dumps(line), file=out, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
