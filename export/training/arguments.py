"""The command line that `train` and `compare` share; its imports are light."""

import argparse
from collections.abc import Mapping
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

from edge.arguments import between, height_by_width
from export.training.recipes import SUMMARIES, Recipe

STRIDE, MAX_SIDE = 32, 2048


def add_recipes(
    parser: argparse.ArgumentParser, recipes: Mapping[str, Recipe], comparing: bool
) -> list[argparse.ArgumentParser]:
    """Adds a parser for each recipe and for `pir`, and returns the detectors' ones."""
    subparsers = parser.add_subparsers(dest="recipe", metavar="RECIPE", required=True)
    parsers = {
        name: subparsers.add_parser(name, help=SUMMARIES[name]) for name in [*recipes, "pir"]
    }
    for name, each in parsers.items():
        is_pir = name == "pir"
        each.add_argument(
            "--data",
            type=Path,
            nargs="+",
            action="extend",
            required=not (comparing and is_pir),  # that simulates its own
            metavar="DATASET",
            help="a labelled dataset; several are merged" + ". Or simulated:PEOPLE" * is_pir,
        )
        each.add_argument(
            "--out",
            type=Path,
            required=not comparing,
            metavar="FOLDER",
            help="where results go" + "; the same command again resumes" * (not is_pir),
        )
        each.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
        each.add_argument("--json", action="store_true", help="print JSON Lines")
    pir = parsers.pop("pir")
    pir.add_argument("--epochs", type=between(int, 1, 100_000), help="passes over the data")
    pir.add_argument("--seed", type=between(int, 0, 2**20), help="seeds the weights")
    for name, each in parsers.items():
        each.add_argument(
            "--weights", type=Path, help="start from this checkpoint, or YOLOv5's .pt"
        )
        each.add_argument("--classes", nargs="+", metavar="NAME", help="learn only these classes")
        for setting in fields(Recipe):
            _add_setting(each, setting, getattr(recipes[name], setting.name))
    return list(parsers.values())


def chosen_recipe(recipe: Recipe, args: argparse.Namespace) -> Recipe:
    """`recipe`, sized to take `--weights`, with whatever the command line sets."""
    from export.training.weights import scaled_like

    given = {setting.name: getattr(args, setting.name) for setting in fields(Recipe)}
    recipe = scaled_like(recipe, args.weights) if args.weights else recipe
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def _add_setting(parser: argparse.ArgumentParser, setting: Field, default: Any) -> None:
    options = dict(setting.metadata)
    if setting.type is bool:
        options["action"] = argparse.BooleanOptionalAction
    elif "low" in options:
        kind = int if setting.type is int else float
        options |= {"type": between(kind, options.pop("low"), options.pop("high")), "metavar": "N"}
    elif setting.name == "imgsz":
        options |= {"type": _size, "metavar": "HxW"}
    options["help"] += f" (default: {default})"
    parser.add_argument("--" + setting.name.replace("_", "-"), **options)


def _size(text: str) -> tuple[int, int]:
    size = height_by_width(text)
    if not all(side in range(2 * STRIDE, MAX_SIDE + 1, STRIDE) for side in size):
        raise argparse.ArgumentTypeError(
            f"expected multiples of {STRIDE} from {2 * STRIDE} to {MAX_SIDE}, such as 384x640"
        )
    return size
