"""Acknowledge or resolve this box's incidents, or pause its alarms.

Acknowledging stops the repeats and leaves the incident open. Resolving ends it.
"""

import argparse
import getpass
import json
import os
from typing import Any

from edge.errors import InputError
from edge.ops import local


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "incidents",
        nargs="*",
        metavar="INCIDENT",
        help="an id from `edgewatch status`, or its first letters; without one, every open alarm",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--resolve", action="store_true", help="end the incidents that are named")
    action.add_argument("--pause", type=float, metavar="MINUTES", help="raise no new alarms")
    action.add_argument("--resume", action="store_true", help="end a pause early")
    parser.add_argument("--room", help="only this room")
    parser.add_argument("--by", metavar="NAME", help="who to record; by default, your login")
    local.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the service's reply")


def run(args: argparse.Namespace) -> int:
    if args.pause is None and not args.resume:
        reply, text = _answer(args)
    elif args.incidents:
        raise InputError("a pause is for a room, not an incident: use --room")
    elif args.resume:
        reply, text = _send(args, command="resume", room=args.room), "Resumed."
    else:
        reply = _send(args, command="pause", room=args.room, minutes=args.pause)
        text = f"Paused for {reply['minutes']:g} minutes, until {reply['until']}."
    print(json.dumps(reply) if args.json else text)
    return 0


def _answer(args: argparse.Namespace) -> tuple[dict, str]:
    from edge.delivery.incident import is_alarm
    from edge.ops.status_text import columns, describe_incidents

    incidents = _open_in(args.room, _send(args, command="health"))
    if args.incidents:
        chosen = [_find(prefix, incidents) for prefix in args.incidents]
    elif args.resolve:
        alarms = describe_incidents(list(filter(is_alarm, incidents)))
        raise InputError(f"name the incident to resolve.\n{alarms}")
    else:
        chosen = [each for each in incidents if is_alarm(each) and not each["acknowledged"]]
    if not chosen:
        return {"ok": True, "incidents": []}, "Nothing to acknowledge."
    command, done = ("resolve", "Resolved") if args.resolve else ("ack", "Acknowledged")
    reply = _send(args, command=command, incident=[each["incident"] for each in chosen])
    return reply, columns([[done, each["incident"], each["type"], each["room"]] for each in chosen])


def _open_in(room: str | None, health: dict) -> list[dict]:
    from edge.delivery.desk import known_room

    incidents = health["incidents"]
    if room is None:
        return incidents
    placed = [*health["cameras"].values(), *health["pir"].get("nodes", {}).values(), *incidents]
    room = known_room(room, sorted({each["room"] for each in placed}) or [health["device"]])
    return [each for each in incidents if each["room"] == room]


def _find(prefix: str, incidents: list[dict]) -> dict:
    found = [each for each in incidents if each["incident"].startswith(prefix.strip().lower())]
    if len(found) != 1 or not prefix.strip():
        how_many = "more than one" if len(found) > 1 else "no"
        raise InputError(f"{how_many} open incident starts with {prefix!r}; see `edgewatch status`")
    return found[0]


def _send(args: argparse.Namespace, **request: Any) -> dict:
    from edge.ops.control import ask

    by = args.by or os.environ.get("SUDO_USER") or getpass.getuser()
    reply = ask(local.state_dir_of(args), request | {"by": by})
    if "error" in reply:
        raise InputError(reply["error"])
    return reply
