"""Times edgewatch and its peers in one run. Exports and mAP are kept in the work folder."""

import argparse
import json
import os
import subprocess
import sys
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.peers.environment import Peers
from benchmarks.processes import EDGEWATCH, markdown_table, timed
from edge.inference.candidates import graph_target

SIZE = (384, 640)
PEER_MODELS = {
    "yolov5n": {
        "PyTorch": "yolov5n.pt",
        "onnxruntime": "yolov5n.onnx",
        "OpenVINO": "yolov5n_openvino_model",
        "OpenVINO INT8": "yolov5n_int8_openvino_model",
    },
    "yolo11n": {
        "PyTorch": "yolo11n.pt",
        "onnxruntime": "yolo11n.onnx",
        "OpenVINO": "yolo11n_openvino_model",
        "OpenVINO INT8": "yolo11n_int8_openvino_model",
        "NCNN": "yolo11n_ncnn_model",
    },
}
PACKAGES = {"yolov5n": "yolov5", "yolo11n": "ultralytics"}
BACKENDS = ("onnxruntime", "openvino")
COLUMNS = {
    "fps": ("FPS", ".1f"),
    "latency_ms_p50": ("One stream, ms", ".1f"),
    "start_s": ("Start, s", ".2f"),
    "rss_mb": ("Memory, MB", ".0f"),
}

Figures = dict[str, Any]


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._work = args, args.work
        self._work.mkdir(parents=True, exist_ok=True)
        self._peers = Peers(args.env or self._work / "env", self._work)

    def convert(self) -> None:
        args = self._args
        # Ours first: it reads the checkpoint through an allow-list before the peer unpickles it.
        self._export(args.weights, "yolov5n", args.data / "images/calib")
        convert = self._peers.command("convert.py", args.weights, args.data, args.train_data, *SIZE)
        subprocess.run(
            convert, env=self._peers.variables, cwd=self._work, stdout=sys.stderr, check=True
        )
        self._export(self._work / "yolo11n.onnx", "yolo11n", self._work / "data/images/calib")

    def _export(self, weights: Path, model: str, calibration: Path) -> None:
        if not ((bundle := self._bundle(model)) / "manifest.json").exists():
            options = ["--imgsz", "{}x{}".format(*SIZE), "--calib", calibration]
            targets = [f"--target={graph_target(name)}" for name in BACKENDS]
            timed([*EDGEWATCH, "export", weights, "--out", bundle, *options, *targets])

    def _bundle(self, model: str) -> Path:
        return self._work / "edgewatch" / model

    def _scored_on(self, model: str) -> tuple[Path, str]:
        return (self._args.data, "val") if model == "yolov5n" else (self._args.train_data, "test")

    def peer_map(self, model: str, file: str) -> float:
        boxes = self._peers.command("loops.py", "boxes", file, *SIZE)
        scorer = [sys.executable, "-m", "benchmarks.peers.score", *self._scored_on(model)]
        return self._map(file, [*scorer, self._work, *boxes])

    def our_map(self, model: str, backend: str) -> float:
        version = zlib.crc32((self._bundle(model) / "manifest.json").read_bytes())
        dataset, split = self._scored_on(model)
        command = [*self._edgewatch("eval", model, backend, dataset), "--split", split]
        if model == "yolov5n":  # Ultralytics' `predict` gives each box one label.
            command.append("--multi-label")
        return self._map(f"{model}-{backend}-{version}", command)

    def _map(self, name: str, command: list[object]) -> float:
        if not (score := self._work / f"{name}.map").exists():
            score.write_text(timed(command, env=self._peers.variables).lines[-1])
        return json.loads(score.read_text())["map50_95"]

    def peer_speed(self, file: str) -> Figures:
        loop = self._peers.command(
            "loops.py", "speed", file, *SIZE, self._args.video, self._args.frames
        )
        run = timed(loop, env=self._peers.variables, cwd=self._work)
        return run.figures | {"start_s": run.first_line_s, "rss_mb": run.peak_mb}

    def our_speed(self, model: str, backend: str) -> Figures:
        cache = os.environ | {"XDG_CACHE_HOME": str(self._work / "edgewatch")}
        bench = self._edgewatch("bench", model, backend, self._args.video)
        figures = timed([*bench, "--frames", self._args.frames], env=cache).figures
        detect = self._edgewatch("detect", model, backend, self._args.video)
        return figures | {"start_s": timed(detect, first_line_only=True, env=cache).first_line_s}

    def _edgewatch(self, command: str, model: str, backend: str, source: Path) -> list[object]:
        choice = ["--backend", backend, "--precision", "int8", "--json"]
        return [*EDGEWATCH, command, self._bundle(model), source, *choice]


def medians(rounds: list[dict[str, Figures]], rows: Iterable[str]) -> dict[str, Figures]:
    return {
        row: {key: median(each[row][key] for each in rounds) for key in COLUMNS} for row in rows
    }


def report(
    model: str, peers: dict[str, Figures], ours: dict[str, Figures], maps: dict[str, float]
) -> str:
    rows = [
        [
            name,
            f"{maps[name]:.3f}",
            *(format(figures[key], style) for key, (_, style) in COLUMNS.items()),
        ]
        for name, figures in (peers | ours).items()
    ]
    best_fps = max(figures["fps"] for figures in peers.values())
    best_time = min(figures["latency_ms_p50"] for figures in peers.values())
    ratios = [
        f"- {name}: {figures['fps'] / best_fps:.2f}x the peer's best FPS, "
        f"{figures['latency_ms_p50'] / best_time:.2f}x its best time on one stream"
        for name, figures in ours.items()
    ]
    table = markdown_table([model, "mAP50-95", *(title for title, _ in COLUMNS.values())], rows)
    return "\n".join([table, "", *ratios, ""])


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--weights", type=path, required=True, help="COCO yolov5n.pt")
    parser.add_argument("--video", type=path, required=True)
    parser.add_argument("--data", type=path, required=True, help="YOLO dataset: calib and val")
    parser.add_argument(
        "--train-data", type=path, required=True, help="YOLO dataset for YOLO11n: train and test"
    )
    parser.add_argument("--work", type=path, default="build/peers")
    parser.add_argument("--env", type=path, help="a virtual environment that has the peers")
    parser.add_argument("--frames", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", nargs="+", choices=PEER_MODELS, default=list(PEER_MODELS))
    parser.add_argument("--prepare", action="store_true", help="export and score, but time nothing")
    args = parser.parse_args()
    comparison = Comparison(args)
    comparison.convert()
    for model in args.models:
        peers = {f"{PACKAGES[model]}, {name}": file for name, file in PEER_MODELS[model].items()}
        ours = {f"edgewatch, {backend} INT8": backend for backend in BACKENDS}
        maps = {row: comparison.peer_map(model, file) for row, file in peers.items()}
        maps |= {row: comparison.our_map(model, backend) for row, backend in ours.items()}
        if not args.prepare:
            timers = {row: partial(comparison.peer_speed, file) for row, file in peers.items()}
            timers |= {
                row: partial(comparison.our_speed, model, name) for row, name in ours.items()
            }
            # Everyone takes a turn in each round, so that a slow minute hits them all.
            rounds = [{row: time() for row, time in timers.items()} for _ in range(args.rounds)]
            their_speeds, our_speeds = (medians(rounds, rows) for rows in (peers, ours))
            print(report(model, their_speeds, our_speeds, maps), flush=True)


if __name__ == "__main__":
    main()
