"""`edgewatch train pir` and `edgewatch compare pir`."""

import argparse
import json
import logging
import re
import shlex
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge.errors import InputError
from edge.pir.simulator.scenes import Stage
from edge.pir.windows import OTHER
from export.checkpoint import load_network, save_checkpoint
from export.networks.activity import ARCHITECTURES, ActivityNetwork
from export.pipeline import export_model
from export.training.activity.fitting import Confusion, Schedule, fit, score
from export.training.activity.simulated import decoy, simulated_split
from export.training.activity.takes import Split, Take, read_takes, split_takes
from export.training.processes import joined_team

log = logging.getLogger(__name__)

PRETRAINED = Path(__file__).with_name("pretrained.safetensors")
COMPARED_PEOPLE = 2000
ROOM_WINDOWS = 10_000  # how many windows teach the pretrained network a room
SCRATCH_EPOCHS = 30
PAPER_ACCURACY = dict(zip(ARCHITECTURES, (0.938, 0.886, 0.918, 0.986, 0.988), strict=True))


def train(args: argparse.Namespace) -> int:
    """Simulation trains from scratch; recordings adapt the network of the built-in model."""
    checkpoint = args.out / "best.safetensors"
    if checkpoint.exists() and load_network(checkpoint).network.task != "activity":
        raise InputError(f"{checkpoint} is a detector's; choose another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    if people := _simulated_people(args.data):
        split = simulated_split(people)
        network = _untrained("1dcnn-gru", split, args)
        takes, schedule = split.train, _schedule(args, SCRATCH_EPOCHS, _batch_for(split), 2e-3)
    else:
        split = _recorded(args)
        network = _pretrained(split, args)
        # Without these, a model that was shown five activities may take a sixth for a fall.
        decoys = [Take(decoy(Stage(n)), OTHER) for n in range(len(split.train) // 4)]
        takes = split.train + decoys
        schedule = _schedule(args, min(max(ROOM_WINDOWS // len(takes), 2), 100), 32, 3e-4)
    if "fall" not in network.classes:
        log.warning("no take is labelled 'fall', so this model will never report one")
    fit(network, takes, schedule)
    confusion = score(network, split.held_out)
    info = _info(split, confusion, schedule)
    save_checkpoint(checkpoint, network, info)
    bundle = export_model(checkpoint, args.out / "bundle").folder
    report = (
        f"{confusion}\nAccuracy {confusion.accuracy:.1%} on {confusion.counts.sum()} "
        f"{info['accuracy']['data']} takes, held out by {split.by}.\n"
        f"Next, on the box: sudo edgewatch model install {shlex.quote(str(bundle))} --name pir"
    )
    print(json.dumps(info["accuracy"] | {"bundle": str(bundle)}) if args.json else report)
    return 0


def compare(args: argparse.Namespace) -> int:
    """The paper's Table 3: five networks, trained alike from scratch."""
    people = _simulated_people(args.data) if args.data else COMPARED_PEOPLE
    split = simulated_split(people, with_decoys=False) if people else _recorded(args)
    schedule = _schedule(args, SCRATCH_EPOCHS, _batch_for(split), 2e-3)
    table = [
        f"Trained on {len(split.train)} {_kind(split.train)} takes, "
        f"scored on {len(split.held_out)} held out by {split.by}.",
        "",
        "| Network | Parameters | Accuracy | Training time (s) | The paper's accuracy |",
        "|---|---|---|---|---|",
    ]
    for architecture in ARCHITECTURES:
        log.info("training %s", architecture)
        network = _untrained(architecture, split, args)
        began = time.monotonic()
        fit(network, split.train, schedule)
        row = {
            "network": architecture.upper(),
            "parameters": sum(weights.numel() for weights in network.parameters()),
            "training_s": round(time.monotonic() - began, 1),
            "accuracy": score(network, split.held_out).accuracy,
            "paper": PAPER_ACCURACY[architecture],
        }
        line = "| {network} | {parameters:,} | {accuracy:.1%} | {training_s:.0f} | {paper:.1%} |"
        table.append(line.format(**row))
        if args.json:
            print(json.dumps(row), flush=True)
    if not args.json:
        print("\n".join(table))
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "table.md").write_text("\n".join(table) + "\n", encoding="utf-8")
    return 0


def _simulated_people(data: list[Path]) -> int | None:
    match = re.fullmatch(r"simulated:(.*)", str(data[0]))
    if match and (len(data) > 1 or not re.fullmatch(r"[1-9]\d{0,4}", match[1])):
        raise InputError("expected --data simulated:PEOPLE alone, with 1 to 99999 people")
    return int(match[1]) if match else None


def _recorded(args: argparse.Namespace) -> Split:
    return split_takes([take for data in args.data for take in read_takes(data)], args.seed or 0)


def _untrained(architecture: str, split: Split, args: argparse.Namespace) -> ActivityNetwork:
    torch.manual_seed(args.seed or 0)
    return ActivityNetwork({"architecture": architecture, "classes": split.classes})


def _pretrained(split: Split, args: argparse.Namespace) -> ActivityNetwork:
    source = load_network(PRETRAINED).network
    network = _untrained(source.spec["architecture"], split, args)
    weights = source.state_dict()
    for key, fresh in network.output.state_dict(prefix="output.").items():
        for row, name in enumerate(network.classes):
            if name in source.classes:
                fresh[row] = weights[key][source.classes.index(name)]
        weights[key] = fresh
    network.load_state_dict(weights)
    return network


def _batch_for(split: Split) -> int:
    return min(max(len(split.train) // 100, 16), 512)


def _schedule(args: argparse.Namespace, epochs: int, batch: int, rate: float) -> Schedule:
    with joined_team(args.device) as team:
        return Schedule(args.epochs or epochs, batch, rate, args.seed or 0, team.device)


def _kind(takes: list[Take]) -> str:
    simulated = {take.simulated for take in takes}
    return "real and simulated" if len(simulated) > 1 else "simulated" if any(simulated) else "real"


def _info(split: Split, confusion: Confusion, schedule: Schedule) -> dict[str, Any]:
    falls = [take for take in split.train if take.label == "fall"]
    return {
        "name": "pir",
        "accuracy": {
            "accuracy": confusion.accuracy,
            "data": _kind(split.held_out),
            "held_out_by": split.by,
            "classes": confusion.classes,
            "confusion": confusion.counts.tolist(),
        },
        "training": {
            "data": _kind(split.train),
            "simulated_only": all(take.simulated for take in split.train),
            "real_falls": sum(not take.simulated for take in falls),
            "one_sensor_falls": sum(np.array_equal(*take.counts) for take in falls),
            "takes": len(split.train),
            "epochs": schedule.epochs,
        },
    }
