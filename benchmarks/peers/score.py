"""Scores a peer's boxes with our own evaluator: score.py DATASET SPLIT WORK COMMAND..."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from calibration.datasets import load_dataset
from calibration.metrics import Evaluator
from edge.vision.detections import Detections
from edge.vision.sources import read_image


def main(data: str, split: str, work: str, *command: str) -> None:
    dataset = load_dataset(Path(data), split)
    # The peers' class numbers are those of the dataset's own list.
    classes = Path(data, "classes.txt").read_text().splitlines()
    (listing := Path(work, "val.txt")).write_text("\n".join(str(s.image) for s in dataset.samples))
    lines = subprocess.check_output([*command, listing], cwd=work).splitlines()
    evaluator = Evaluator(dataset.classes, classes)
    for sample, line in zip(dataset.samples, lines, strict=True):
        rows = np.array(json.loads(line), np.float32).reshape(-1, 6)
        found = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), classes)
        evaluator.add(sample, found, read_image(sample.image).shape)
    print(json.dumps({"map50_95": evaluator.scores(0.25).map50_95}))


if __name__ == "__main__":
    main(*sys.argv[1:])
