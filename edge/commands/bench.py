"""Measure a model's speed on this box, and how many cameras the box can take."""

import argparse
import json
from pathlib import Path

from edge.arguments import between
from edge.commands import detect
from edge.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    detect.add_arguments(parser)
    count, amount = between(int, 1), between(float, 0.001, 1_000_000)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--frames", type=count, help="default: the source once, for up to 30 s")
    length.add_argument("--seconds", type=amount, help="600 shows whether the box overheats")
    parser.add_argument("--streams", type=count, help="most frames at once; default: the fastest")
    parser.add_argument(
        "--camera-fps", type=amount, default=10, help="the rate to count cameras at; default: 10"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw the figures")


def run(args: argparse.Namespace) -> int:
    from edge.ops.bench import measure, report
    from edge.vision.detector import load_detector_bundle

    if args.plot and (args.plot.suffix.lower() != ".svg" or not args.plot.parent.is_dir()):
        raise InputError(f"--plot takes a .svg file in a folder that exists, not {args.plot}")
    plan = measure.Plan(args.source, args.frames, args.seconds, args.camera_fps)
    options = {"name": args.backend, "precision": args.precision, "streams": args.streams}
    bundle = load_detector_bundle(args.bundle)
    figures = measure.measure(bundle, plan, args.threshold, strict=True, **options)
    print(json.dumps(figures) if args.json else report.table(figures), flush=True)
    if args.plot:
        args.plot.write_text(report.plot(figures), encoding="utf-8")
    return 0
