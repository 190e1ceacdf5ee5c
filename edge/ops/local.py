"""How a command finds the service that runs on this box."""

import argparse
from pathlib import Path

from edge.arguments import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="the service's file, if not the installed one"
    )


def state_dir_of(args: argparse.Namespace) -> Path:
    """Only `state_dir` is read: a mistake elsewhere in the file must not get in an ack's way."""
    from edge.config import DEFAULT_CONFIG, configured_state_dir

    path = args.config or DEFAULT_CONFIG
    return path.absolute().parent / user_path(configured_state_dir(path))
