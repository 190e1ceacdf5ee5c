"""Turn a checkpoint or an ONNX file into a bundle for the device."""

import argparse
import os

from calibration import arguments as calibration_arguments
from edge.arguments import height_by_width, user_path
from edge.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        type=user_path,
        metavar="MODEL",
        help="a YOLO .pt or .onnx file, or our own checkpoint",
    )
    parser.add_argument(
        "--out", type=user_path, required=True, metavar="BUNDLE", help="folder to write"
    )
    parser.add_argument(
        "--imgsz",
        type=height_by_width,
        metavar="HxW",
        help="input size, such as 384x640 for 16:9 cameras (default: the size it was trained at)",
    )
    parser.add_argument(
        "--classes", type=_names, metavar="A,B", help="class names, in place of the model's own"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        help="lowest score that counts as a detection (default: the checkpoint's own, or 0.25)",
    )
    calibration_arguments.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    calibration_arguments.check(args)
    from calibration.int8 import add_int8
    from export.pipeline import export_model

    out = args.out.resolve()
    report = out.parent / f"{out.name}-report.html"
    if args.calib and out.parent.exists() and not os.access(out.parent, os.W_OK):
        raise InputError(
            f"the report goes beside the bundle, but {out.parent} is read-only. "
            f"Try --out {out / 'bundle'}"
        )
    given = {"classes": args.classes, "threshold": args.threshold}
    manifest = export_model(
        args.model,
        out,
        args.imgsz,
        quantise=(lambda folder: add_int8(folder, args, report)) if args.calib else None,
        **{key: value for key, value in given.items() if value is not None},
    ).manifest
    precisions = dict.fromkeys(graph.precision.upper() for graph in manifest.graphs)
    default = manifest.default_precision.upper()
    print(f"Wrote {args.out}: {', '.join(precisions)}; {default} is the default.")
    if manifest.task == "detect":
        print("Input {}x{}, {} classes.".format(*manifest.input_size, len(manifest.classes)))
        if not args.calib:
            print("It has float graphs only. For INT8, give --calib with images from the site.")
    return 0


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
