"""The INT8 options of `edgewatch export`. Importing this loads nothing heavy."""

import argparse

from calibration.quantize.targets import TARGETS
from edge.arguments import between, user_path
from edge.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("INT8")
    group.add_argument(
        "--calib",
        type=user_path,
        action="append",
        metavar="IMAGES",
        help="images, a dataset or video to calibrate on, best from the site; may be repeated",
    )
    group.add_argument(
        "--val",
        type=user_path,
        metavar="DATASET",
        help="labelled images to judge INT8 on (default: a quarter of --calib, against FP32)",
    )
    expert = parser.add_argument_group("INT8, for experts")
    expert.add_argument(
        "--calib-images",
        type=between(int, 1, 10_000),
        default=200,
        metavar="N",
        help="calibrate on at most the N most varied frames (default: 200)",
    )
    expert.add_argument(
        "--ranges",
        choices=("auto", "minmax", "percentile", "entropy", "mse"),
        default="auto",
        help="how to choose activation ranges (default: by trial, for each resolution)",
    )
    expert.add_argument(
        "--float-layers",
        type=between(int, 0),
        metavar="N",
        help="keep the N most sensitive layers in float (default: the fewest that will do)",
    )
    expert.add_argument(
        "--max-drop",
        type=between(float, 0, 100),
        default=1.0,
        metavar="POINTS",
        help="mAP50-95, out of 100, that INT8 may lose on --val (default: 1)",
    )
    expert.add_argument(
        "--target",
        choices=TARGETS,
        action="append",
        help="write INT8 only for this target; may be repeated (default: all)",
    )


def check(args: argparse.Namespace) -> None:
    """Refuse what is plainly wrong before the slow work starts."""
    if args.val and not args.calib:
        raise InputError("--val judges the INT8 graphs, and those need --calib")
    for path in [*(args.calib or []), args.val]:
        if path and not path.exists():
            raise InputError(f"{path} does not exist")
