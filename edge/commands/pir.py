"""Record labelled PIR takes in a room, or simulate PIR sensors."""

import argparse
import logging
import re
import signal
import sys
from contextlib import closing
from pathlib import Path

from edge.arguments import between
from edge.errors import InputError

log = logging.getLogger(__name__)

DEFAULT_SCRIPT = "2:walk,8:still,9:sit,16:stand,19:leave,30:walk,38:fall,55:walk,75:leave"
_CUE = re.compile(r"\s*(\d{1,9}(?:\.\d*)?)\s*:\s*(\w+)\s*")
_count, _seconds = between(int, 1), between(float, 0.1, 3600)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)

    record = actions.add_parser("record", help="record labelled takes for `edgewatch train pir`")
    record.set_defaults(action=_record)
    source = record.add_mutually_exclusive_group(required=True)
    source.add_argument("--config", type=Path, metavar="FILE", help="read the port from its [pir]")
    source.add_argument("--port", type=Path, help="the serial device")
    add = record.add_argument
    add("--protocol", choices=("ascii", "xbee", "znp"), default="ascii", help="with --port")
    add("--baud", type=between(int, 1200, 4_000_000), default=115200, help="default: 115200")
    add("--node", help="which of the configured nodes to record")
    add("--out", type=Path, required=True, metavar="DATASET", help="the folder to add takes to")
    add("--person", type=_folder_name, default="person-1", help="who acts; a nickname will do")
    add("--labels", type=_folder_name, nargs="+", help="default: sit stand walk run fall other")
    add("--takes", type=_count, default=10, help="of each label; default: 10")
    add("--pause", type=_seconds, default=5, metavar="SECONDS", help="between takes; default: 5")

    simulate = actions.add_parser(
        "simulate", help="write a dataset, or stream to a pseudo-terminal"
    )
    simulate.set_defaults(action=_simulate)
    simulate.add_argument("--seed", type=between(int, 0), default=0, help="picks people and rooms")
    add = simulate.add_argument_group("to write a dataset").add_argument
    add("--out", type=Path, metavar="DATASET", help="a new or empty folder")
    add("--people", type=_count, default=8, help="each in a room of their own; default: 8")
    add("--takes", type=_count, default=5, help="of each activity by each person; default: 5")
    add = simulate.add_argument_group("to stream, without --out").add_argument
    wires = ("ascii", "xbee", "xbee-escaped", "xbee-io", "znp")
    add("--protocol", choices=wires, default="ascii", help="xbee-io is IO samples at 20 Hz")
    add("--script", type=_script, default=DEFAULT_SCRIPT, help=f"default: {DEFAULT_SCRIPT}")
    add("--recording", type=Path, metavar="CSV", help="play this instead of a script")
    add("--seconds", type=_seconds, default=600, help="the script's length; default: 600")
    add("--nodes", type=between(int, 1, 256), default=1, help="with the addresses 0001 and up")
    add("--loss", type=between(float, 0, 1), default=0, help="the share of packets, such as 0.05")
    add("--speed", type=between(float, 0.001), default=1, help="times real time")
    add("--link", type=Path, metavar="PATH", help="also give the port this name")


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _record(args: argparse.Namespace) -> None:
    from edge.config import load_config
    from edge.pir.link import Link
    from edge.pir.recorder import INSTRUCTIONS, Recorder
    from edge.pir.settings import PirSettings

    if args.config:
        settings = load_config(args.config).pir
    else:
        settings = PirSettings.model_construct(
            port=args.port, protocol=args.protocol, baud=args.baud
        )
    if settings is None:
        raise InputError(f"{args.config} has no [pir] table")
    labels = list(args.labels or INSTRUCTIONS) * args.takes
    args.out.mkdir(parents=True, exist_ok=True)
    with closing(Link(settings)) as link:
        saved = Recorder(settings, link, args.node).record(
            args.out / args.person, labels, args.pause
        )
    print(f"{len(saved)} takes saved. Next: edgewatch train pir --data {args.out} --out FOLDER")


def _simulate(args: argparse.Namespace) -> None:
    (_write_dataset if args.out else _stream)(args)


def _write_dataset(args: argparse.Namespace) -> None:
    from tqdm import trange

    from edge.pir.recordings import write_recording
    from edge.pir.simulator.scenes import FIRST_STRANGER, Stage
    from edge.pir.windows import ACTIVITIES

    if args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty; simulated takes go in a folder of their own")
    for person in trange(args.seed, args.seed + args.people, unit="person", disable=None):
        stage = Stage(FIRST_STRANGER + person)
        for activity in ACTIVITIES:
            for number in range(1, args.takes + 1):
                path = args.out / f"simulated-{person}" / activity / f"{number:03}.csv"
                write_recording(path, stage.take(activity), simulated=True)
    print(f"{args.people * args.takes * len(ACTIVITIES)} simulated takes are in {args.out}")


def _stream(args: argparse.Namespace) -> None:
    import numpy as np

    from edge.pir.recordings import read_recording
    from edge.pir.simulator.radio import SimulatedPort
    from edge.pir.simulator.scenes import FIRST_STRANGER, simulate

    addresses = [f"{number + 1:04X}" for number in range(args.nodes)] if args.nodes > 1 else [""]
    if args.recording:
        counts = np.hstack([stretch.counts for stretch in read_recording(args.recording)])
        signals = dict.fromkeys(addresses, counts.round().astype(int))
    else:
        seeds = enumerate(addresses, FIRST_STRANGER + args.seed)
        signals = {address: simulate(args.script, args.seconds, seed) for seed, address in seeds}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # so that --link is removed
    with SimulatedPort(args.protocol, args.link) as port:
        print(port.path, flush=True)
        log.info("Set `port` under [pir] to this. Ctrl-C ends the stream.")
        port.play(signals, args.speed, args.loss)


def _script(text: str) -> list[tuple[float, str]]:
    cues = [_CUE.fullmatch(cue) for cue in text.split(",") if cue]
    if not all(cues):
        raise argparse.ArgumentTypeError(f"expected SECOND:ACTION,... as in {DEFAULT_SCRIPT}")
    return [(float(cue[1]), cue[2].lower()) for cue in cues if cue]


def _folder_name(text: str) -> str:
    if not text.isprintable() or not re.fullmatch(r"[^\s./\\][^/\\]{0,59}", text):
        raise argparse.ArgumentTypeError("expected a short name with no slash and no leading dot")
    return text.strip()
