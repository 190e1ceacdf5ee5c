"""Run the service's rules over recordings, as fast as possible, and print the events."""

import argparse
import json
import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edge.arguments import between
from edge.errors import InputError
from edge.names import BACKEND_NAMES, RULE_NAMES

log = logging.getLogger(__name__)

PIR_RULES = ("pir", "presence", "activity")
RECORDING_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_HOLD_S = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, seconds = parser.add_argument, between(float, 0, MAX_HOLD_S)
    add("sources", nargs="+", metavar="SOURCE", help="video, folder of frames or PIR recording")
    add(
        "--rule",
        action="append",
        default=[],
        choices=RULE_NAMES + PIR_RULES,
        help="may be repeated",
    )
    add("--model", metavar="BUNDLE", help="default: the built-in model of the rule's name")
    add("--hold", type=seconds, default=0.0, metavar="SECONDS", help="repeat the last frame")
    add("--config", type=Path, metavar="FILE", help="use its camera, or its [pir] table")
    add("--camera", metavar="NAME", help="which camera of --config; default: its only one")
    add("--annotate", type=Path, metavar="FOLDER", help="write videos that show why rules fired")
    add("--every-frame", action="store_true", help="infer frames in which nothing moves too")
    add("--backend", choices=BACKEND_NAMES, help="default: the fastest")
    add("--json", action="store_true", help="write JSON Lines")


def run(args: argparse.Namespace) -> int:
    if not args.rule and not args.config:
        raise InputError(f"give --rule ({', '.join(RULE_NAMES + PIR_RULES)}) or --config")
    if args.camera and not args.config:
        raise InputError("--camera names a camera of --config, so give that too")
    from edge.config import load_config
    from edge.replayers import VideoReplayer, recording_events

    config = load_config(args.config) if args.config else None
    videos = {source for source in args.sources if not _is_recording(source, args.rule)}
    unread = 0
    with ExitStack() as cleanup:
        replayer = VideoReplayer(args, config, cleanup) if videos else None
        for source in args.sources:
            try:
                if replayer and source in videos:
                    events = replayer.events(source)
                else:
                    _check_rules_for_recording(source, args.rule)
                    events = recording_events(source, args, config)
                for event in events:
                    print(json.dumps(event) if args.json else _summary(event), flush=True)
            except (InputError, FileNotFoundError, IsADirectoryError, PermissionError) as error:
                if len(args.sources) == 1:
                    raise
                log.error("%s", error)
                unread += 1
    if unread:
        raise InputError(f"{unread} of the {len(args.sources)} sources could not be read")
    return 0


def _is_recording(source: str, rules: list[str]) -> bool:
    only_pir = bool(rules) and set(rules) <= set(PIR_RULES)
    return only_pir or Path(source).suffix.lower() in RECORDING_SUFFIXES


def _check_rules_for_recording(source: str, rules: list[str]) -> None:
    if set(rules) & set(PIR_RULES):
        return
    if rules and "fall" not in rules:
        raise InputError(f"{source}: the {rules[0]} rule needs video; for PIR, give --rule pir")
    log.info("%s is a PIR recording: running the PIR rules (presence, activity, fall)", source)


def _summary(event: dict[str, Any]) -> str:
    what = f"{event['type']} {event['state']} ({event['severity']})"
    return f"{event['source']} at {event['raised_s']:.2f} s: {what} {event.get('reason', '')}"
