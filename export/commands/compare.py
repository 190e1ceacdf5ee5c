"""Train a paper's baseline and improved model on the same budget, and print their table."""

import argparse
import json
from pathlib import Path

from edge.arguments import between
from export.training.arguments import add_recipes, chosen_recipe
from export.training.recipes import PAPERS, RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for each in add_recipes(parser, {name: RECIPES[name] for name in PAPERS}, comparing=True):
        each.add_argument(
            "--seeds", type=between(int, 1, 100), default=3, help="runs of each model (default: 3)"
        )


def run(args: argparse.Namespace) -> int:
    if args.recipe == "pir":
        from export.training.activity import command

        return command.compare(args)

    from export.training import comparison
    from export.training.data import load_splits
    from export.training.processes import joined_team
    from export.training.trainer import Job

    data, out = load_splits(args.data, args.classes), args.out or Path(f"compare-{args.recipe}")
    rows = []
    with joined_team(args.device) as team:
        for label, preset in (
            ("baseline", PAPERS[args.recipe][0]),
            ("improved", RECIPES[args.recipe]),
        ):
            recipe = chosen_recipe(preset, args)
            # No layer of a YOLOv5 checkpoint fits a network with another backbone.
            job = Job(args.recipe, recipe, data, out, None if recipe.mobilenet else args.weights)
            rows.append(comparison.measure(label, job, args.seeds, team))
    if team.leads and args.json:
        print(*map(json.dumps, rows), sep="\n")
    elif team.leads:
        budget = "{images} {split} images; {epochs:g} epochs on {device}".format(**rows[0])
        print(f"{args.recipe}: {budget}; mean and deviation of {args.seeds} seeds\n")
        print(comparison.table(rows), end="\n\n")
        for name in ("map50", "map50_95"):
            change = comparison.verdict(*(row[name] for row in rows))
            print(f"Change in {comparison.MEASURES[name]}: {change}")
    return 0
