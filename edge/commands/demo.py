"""See a fall reach an MQTT subscriber, with no hardware and no installed broker."""

import argparse
import signal

from edge.arguments import between


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, seconds = parser.add_argument, between(float, 0.001)
    add("--camera", metavar="SOURCE", help="a webcam's number, a file or a URL; default: rendered")
    add("--model", default="fall", metavar="BUNDLE", help="default: the built-in fall model")
    add("--seconds", type=seconds, metavar="N", help="default: the scene's length, or no limit")


def run(args: argparse.Namespace) -> int:
    from edge.demo.show import show

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    return show(args.camera, args.model, args.seconds)
