"""Value types and options that command lines share. It imports nothing heavy, for `--help`."""

import argparse
import math
import os
import re
from collections.abc import Callable
from pathlib import Path

from edge.names import BACKEND_NAMES


def add_bundle(parser: argparse.ArgumentParser) -> None:
    """A detector to run, and what to run it on."""
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="a bundle's folder, or a built-in name")
    add("--backend", choices=BACKEND_NAMES, help="default: the fastest that works")
    add("--precision", choices=("fp32", "fp16", "int8"), help="default: the bundle's")


def between(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for an int or float from `low` to `high`, both included."""
    span = f"from {low} to {high}" if high < math.inf else f"of {low} or more"

    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"expected a number {span}, not {text}")
        return value

    return number


def height_by_width(text: str) -> tuple[int, int]:
    """From "384x640", or "640" for a square."""
    match = re.fullmatch(r"([1-9]\d*)(?:\s*[xX*,\u00d7]\s*([1-9]\d*))?", text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, such as 384x640, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def user_path(text: str | Path) -> Path:
    """As a shell would have it: a `~` that names no user is part of a file's name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises for those)
