"""The `edgewatch` command.

A subcommand is a module with a one-line docstring, `add_arguments(parser)` and `run(args)`, which
returns the exit status. It imports heavy libraries inside `run`, so that `--help` stays quick.
"""

import argparse
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module, metadata

from edge import commands
from edge.errors import EdgewatchError, InputError
from edge.logs import configure_logging

EXTRA_OF_MODULE = {
    "amqtt": "demo",
    "openvino": "openvino",
    "pycuda": "jetson",
    "ultralytics": "ultralytics",
} | dict.fromkeys(
    (
        "PIL",
        "huggingface_hub",
        "jinja2",
        "matplotlib",
        "onnx",
        "safetensors",
        "threadpoolctl",
        "torch",
        "yaml",
    ),
    "export",
)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = _parser(words[0] if words else "").parse_args(words)
    configure_logging(verbose=args.verbose)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names come in every script
    try:
        return _run(args)
    except EdgewatchError as error:
        print(f"edgewatch: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader left, as `| head` does; this keeps the flush at exit from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"edgewatch: {error}", file=sys.stderr)
        return InputError.exit_status if error.filename else 1
    except KeyboardInterrupt:
        return 130


def _run(args: argparse.Namespace) -> int:
    try:
        return args.run(args)
    except ModuleNotFoundError as error:
        if error.name == "cv2":
            raise InputError(
                "OpenCV is missing. On a Jetson, create the environment with --system-site-packages"
            ) from error
        extra = EXTRA_OF_MODULE.get(error.name or "")
        if extra is None:
            raise
        raise InputError(
            f"this needs {error.name}, from the '{extra}' extra. "
            f'In the edgewatch checkout, run: pip install ".[{extra}]"'
        ) from error


def _parser(wanted: str) -> argparse.ArgumentParser:
    modules = {
        found.name: f"{commands.__name__}.{found.name}"
        for found in pkgutil.iter_modules(commands.__path__)
    }
    modules |= {e.name: e.module for e in metadata.entry_points(group="edgewatch.commands")}
    parser = argparse.ArgumentParser(
        prog="edgewatch", description="A safety monitor for Jetson and Raspberry Pi."
    )
    parser.add_argument("--version", action="version", version=metadata.version("edgewatch"))
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [wanted] if wanted in modules else sorted(modules):
        module = import_module(modules[name])
        summary = (module.__doc__ or "").partition("\n")[0]
        subparser = subparsers.add_parser(name, help=summary, description=module.__doc__)
        subparser.add_argument("-v", "--verbose", action="store_true", help="log in more detail")
        subparser.set_defaults(run=module.run)
        module.add_arguments(subparser)
    return parser
