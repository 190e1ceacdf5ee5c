"""Print the objects in each frame of a video, an image, a folder of images or a camera."""

import argparse
import json
import logging
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge.arguments import add_bundle, between
from edge.errors import InputError

if TYPE_CHECKING:
    from edge.vision.detector import Detector
    from edge.vision.frame import Frame

log = logging.getLogger(__name__)

Lines = Generator[dict[str, Any], None, None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("source", metavar="SOURCE", help="video, image, folder of images or camera")
    parser.add_argument(
        "--threshold", type=between(float, 0, 1), help="lowest score kept; default: the bundle's"
    )
    parser.add_argument("--json", action="store_true", help="write JSON Lines")


def run(args: argparse.Namespace) -> int:
    from edge.vision.detector import open_detector

    options = {"name": args.backend, "precision": args.precision, "threshold": args.threshold}
    read = _folder_lines if Path(args.source).is_dir() else _frame_lines
    with (
        closing(open_detector(args.bundle, strict=True, **options)) as detector,
        closing(read(detector, args.source)) as lines,
    ):
        for line in lines:
            print(json.dumps(line) if args.json else _summary(line), flush=True)
    return 0


def _frame_lines(detector: "Detector", source: str) -> Lines:
    from edge.vision.overlap import overlapped
    from edge.vision.sources import read_frames

    # A result that waits its turn must not hold its picture: 25 MB each, at 4K.
    def line(frame: "Frame") -> dict[str, Any]:
        where = {"file": frame.name} if frame.name else {"time": round(frame.time, 3)}
        return {"frame": frame.index, **where, "detections": detector.detect(frame.image).as_json()}

    return overlapped(line, read_frames(source), detector.workers)


def _folder_lines(detector: "Detector", source: str) -> Lines:
    """One bad file does not cost the results of the thousands after it."""
    from edge.vision.overlap import overlapped
    from edge.vision.sources import list_images, read_image

    def line(numbered: tuple[int, Path]) -> dict[str, Any] | None:
        index, file = numbered
        try:
            image = read_image(file)
        except (InputError, OSError) as error:
            log.error("%s", error)
            return None
        return {"frame": index, "file": str(file), "detections": detector.detect(image).as_json()}

    if not (files := list_images(Path(source))):
        raise InputError(f"{source} holds no images")
    unread = 0
    with closing(overlapped(line, enumerate(files), detector.workers)) as results:
        for result in results:
            if result:
                yield result
            else:
                unread += 1
    if unread:
        raise InputError(f"{unread} of the {len(files)} images in {source} could not be read")


def _summary(line: dict[str, Any]) -> str:
    counts = Counter(found["label"] for found in line["detections"])
    objects = ", ".join(f"{count} {label}" for label, count in counts.most_common())
    name = repr(line["file"])[1:-1] if "file" in line else f"frame {line['frame']}"
    return f"{name}: {objects or 'nothing'}"
