"""Value types that command lines share. It imports nothing heavy, for `--help`."""

import argparse
import math
from collections.abc import Callable


def between(kind: type, low: float, high: float = math.inf) -> Callable[[str], float]:
    """An argparse type for an int or float from `low` to `high`, both included."""
    span = f"from {low} to {high}" if high < math.inf else f"of {low} or more"

    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"expected a number {span}, not {text}")
        return value

    return number
