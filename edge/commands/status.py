"""Show this box's health and open incidents or, given a broker's URL, the whole fleet's."""

import argparse
import json
from pathlib import Path

from edge.errors import EdgewatchError, InputError
from edge.ops import local

_LOGIN_FILES = {
    "password_file": "a file that holds the password",
    "ca_file": "the authority that signed the broker's certificate",
    "cert_file": "your client certificate",
    "key_file": "its key",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", nargs="?", help="mqtt://[USER@]HOST[:PORT], or mqtts://")
    local.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="one line of JSON for each box")
    login = parser.add_argument_group("logging in to the broker")
    for key, meaning in _LOGIN_FILES.items():
        login.add_argument(f"--{key.replace('_', '-')}", type=Path, metavar="FILE", help=meaning)


def run(args: argparse.Namespace) -> int:
    from edge.ops.status_text import describe_box, describe_fleet

    boxes = _fleet(args) if args.url else [_this_box(args)]
    if args.json:
        for box in boxes:
            print(json.dumps(box))
    else:
        print(describe_fleet(boxes) if args.url else describe_box(boxes[0]))
    return 0


def _this_box(args: argparse.Namespace) -> dict:
    from edge.ops.control import ask

    health = ask(local.state_dir_of(args), {"command": "health"})
    if "error" in health:
        raise EdgewatchError(f"the service could not give its health: {health['error']}")
    return health


def _fleet(args: argparse.Namespace) -> list[dict]:
    from pydantic import ValidationError

    from edge.delivery.settings import MqttSettings
    from edge.mistakes import first_problem
    from edge.ops.fleet import survey

    try:
        settings = MqttSettings(url=args.url, **{key: getattr(args, key) for key in _LOGIN_FILES})
    except ValidationError as error:
        raise InputError(first_problem(error)) from None
    return survey(settings)
