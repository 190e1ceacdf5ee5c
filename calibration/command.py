"""Score a bundle on labelled images: COCO mAP, and precision and recall at its threshold."""

import argparse
import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from edge.arguments import add_bundle, user_path

if TYPE_CHECKING:
    from calibration.metrics import Scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument(
        "dataset", metavar="DATASET", type=user_path, help="a YOLO, Pascal VOC or COCO dataset"
    )
    parser.add_argument("--split", metavar="NAME", help="default: val, else test, else all")
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_renaming,
        action="append",
        default=[],
        help="give one of the dataset's classes the model's name for it; may be repeated",
    )
    parser.add_argument(
        "--multi-label",
        action="store_true",
        help="decode as published COCO figures do, not as the device does: about a point higher",
    )
    parser.add_argument("--json", action="store_true", help="write one line of JSON")


def _renaming(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.partition("="))
    if not old or not new:
        raise argparse.ArgumentTypeError(f"expected OLD=NEW, such as sofa=couch, not {text!r}")
    return old, new


def run(args: argparse.Namespace) -> int:
    from calibration.datasets import load_dataset
    from calibration.metrics import SCORE_FLOOR, Evaluator, check_scorable
    from calibration.progress import in_parallel
    from edge.vision.detector import load_detector_bundle, open_detector
    from edge.vision.sources import read_image

    bundle = load_detector_bundle(args.bundle)
    dataset = load_dataset(args.dataset, args.split).renamed(dict(args.rename))
    dataset = dataset.named_for(bundle.manifest.classes)
    check_scorable(dataset, bundle.manifest.classes)
    evaluator = Evaluator(dataset.classes, bundle.manifest.classes)
    options = {"name": args.backend, "precision": args.precision, "threshold": SCORE_FLOOR}
    with closing(
        open_detector(bundle, strict=True, for_eval=args.multi_label, **options)
    ) as detector:

        def look(path: Path) -> tuple:
            image = read_image(path)
            return detector.detect(image), image.shape

        results = in_parallel("Scoring", look, [sample.image for sample in dataset.samples])
        for sample, (detections, shape) in zip(dataset.samples, results, strict=True):
            evaluator.add(sample, detections, shape)
    scores, backend = evaluator.scores(bundle.manifest.threshold), detector.backend
    if args.json:
        setting = {"split": dataset.split, "backend": backend.name, "graph": backend.precision}
        print(json.dumps(scores.as_json() | setting))
    else:
        print(f"{scores.images} images ({dataset.split}), {backend.precision} on {backend.name}")
        print(_table(scores))
    return 0


def _table(scores: "Scores") -> str:
    rows = [
        (name, (each.objects, each.ap50, each.ap50_95, each.precision, each.recall))
        for name, each in scores.classes.items()
    ]
    objects = sum(each.objects for each in scores.classes.values())
    rows.append(("all", (objects, scores.map50, scores.map50_95, scores.precision, scores.recall)))
    width = max(len("class"), *(len(name) for name in scores.classes))
    titles = ("objects", "mAP50", "mAP50-95", "precision", "recall")
    lines = [f"{'class':{width}}" + "".join(f"{title:>11}" for title in titles)]
    for name, (count, *shares) in rows:
        lines.append(f"{name:{width}}{count:11}" + "".join(f"{share:11.3f}" for share in shares))
    return "\n".join([*lines, f"Precision and recall are at a score of {scores.threshold:g}."])
