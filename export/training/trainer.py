"""Trains a detector from a recipe, and leaves the best checkpoint and the evidence in a folder."""

import hashlib
import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from edge.errors import EdgewatchError, InputError
from export.checkpoint import load_network, save_checkpoint
from export.training import pictures
from export.training.augment import Augmenter
from export.training.data import Corpus, Pool, Splits
from export.training.folder import Progress, RunFolder
from export.training.learner import Learner
from export.training.loss import PARTS
from export.training.processes import Team
from export.training.recipes import Recipe
from export.training.validation import detect_all, evaluate
from export.training.weights import initial_network

SAVE_EVERY_S = 60
MOSAIC_UNTIL = 0.9  # the last steps see whole pictures, as the camera gives them

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Recipe
    data: Splits
    out: Path
    weights: Path | None = None


def train(job: Job, team: Team) -> dict[str, Any]:
    """Starts, resumes or, if the folder holds it finished, only reports a run."""
    if job.recipe.batch % team.size or job.recipe.batch < 2 * team.size:
        raise InputError(f"--batch must be a multiple of {team.size}, and 2 or more per process")
    folder = RunFolder(job.out, _settings(job))
    with folder.locked() if team.leads else nullcontext():
        if result := folder.result():
            log.info("%s is finished already", job.out)
            return result
        progress, state = folder.resume()
        try:
            _Run(job, team, folder, progress, state).to_the_end()
        except torch.OutOfMemoryError as error:
            raise InputError("the GPU is out of memory; lower --batch or --imgsz") from error
        if team.leads:
            folder.finish(_conclude(job, team, folder, progress))
    team.leaders(0)  # the others wait here for the result
    return folder.result() or {}


def _settings(job: Job) -> dict[str, Any]:
    return asdict(job.recipe) | {
        "classes": job.data.train.classes,
        "images": len(job.data.train.samples),
        "boxes": sum(len(sample.boxes) for sample in job.data.train.samples),
        "labels_hash": job.data.train.digest(),
        "weights": job.weights and job.weights.name,
        "weights_hash": job.weights and hashlib.sha256(job.weights.read_bytes()).hexdigest()[:16],
    }


class _Run:
    def __init__(
        self, job: Job, team: Team, folder: RunFolder, progress: Progress, state: dict[str, Tensor]
    ) -> None:
        self._job, self._team, self._folder, self._progress = job, team, folder, progress
        recipe, corpus = job.recipe, job.data.train
        pool = Pool(corpus, max(recipe.imgsz), team.device, job.out)
        self._augment = Augmenter(pool, recipe)
        network = initial_network(recipe, corpus.classes, pool, job.weights)
        self._learner = Learner(network, recipe, team)
        if state:
            log.info("Resuming %s at %.0f%%", job.out, 100 * progress.share)
            self._learner.restore(state)
        self._per_epoch = math.ceil(len(pool) / recipe.batch)
        self._losses: list[Tensor] = []

    def to_the_end(self) -> None:
        recipe, progress, team = self._job.recipe, self._progress, self._team
        steps = recipe.epochs * self._per_epoch
        saved = time.monotonic()
        started, photos = saved - progress.seconds, self._photos()
        hidden = None if team.leads else True
        with tqdm(desc="Training", total=steps, initial=progress.step, disable=hidden) as bar:
            while (before := progress.share) < 1:
                self._step(next(photos))
                progress.seconds = time.monotonic() - started
                timed = (
                    team.leaders(progress.seconds / 60 / recipe.minutes) if recipe.minutes else 0
                )
                progress.share = min(max(progress.step / steps, timed), 1)
                bar.update()
                if not team.leads:
                    self._losses.clear()
                elif int(progress.share * recipe.validations) > int(before * recipe.validations):
                    self._validate()
                    saved = time.monotonic()
                elif time.monotonic() - saved > SAVE_EVERY_S or progress.step == 1:
                    self._mean_losses()
                    self._folder.save(progress, self._learner.state())
                    saved = time.monotonic()

    def _photos(self) -> Iterator[Tensor]:
        """This process's share of each step's images, from the step at which the run stands."""
        recipe, team, count = self._job.recipe, self._team, len(self._job.data.train.samples)
        first_epoch, skipped = divmod(self._progress.step, self._per_epoch)
        for epoch in range(first_epoch, recipe.epochs):
            order = np.random.default_rng([recipe.seed, epoch]).permutation(count)
            table = np.resize(order, (self._per_epoch, recipe.batch))[:, team.rank :: team.size]
            yield from torch.from_numpy(table[skipped:]).to(team.device)
            skipped = 0

    def _step(self, photos: Tensor) -> None:
        recipe, progress, rank = self._job.recipe, self._progress, self._team.rank
        (seed,) = np.random.SeedSequence([recipe.seed, rank, progress.step]).generate_state(1)
        batch = self._augment(photos, int(seed), recipe.mosaic * (progress.share < MOSAIC_UNTIL))
        if progress.step == 0 and self._team.leads:
            pictures.write_batch(self._job.out / "batch.jpg", batch, self._job.data.train.classes)
        self._losses.append(self._learner.step(batch, progress.step, progress.share))
        progress.step += 1

    def _mean_losses(self) -> list[float]:
        losses = torch.stack(self._losses).mean(0).tolist()
        if not all(map(math.isfinite, losses)):
            raise EdgewatchError("training diverged; try a lower --learning-rate in another --out")
        return losses

    def _validate(self) -> None:
        job, history, network = self._job, self._progress.history, self._learner.average
        row = {"epoch": round(self._progress.step / self._per_epoch, 2)}
        row |= dict(zip((f"{part}_loss" for part in PARTS), self._mean_losses(), strict=True))
        self._losses.clear()
        scores = evaluate(network, job.recipe, job.data.val).as_json()
        row |= {name: scores[name] for name in pictures.MEASURES}
        with tqdm.external_write_mode(sys.stderr):
            log.info("%s", ", ".join(f"{name} {value:.3g}" for name, value in row.items()))
        if all(_merit(row) >= _merit(earlier) for earlier in history):
            info = {
                "name": job.name,
                "input_size": job.recipe.imgsz,
                "nms": job.recipe.nms,
                "training": _settings(job) | {"epoch": row["epoch"]},
            }
            save_checkpoint(self._folder.best, network, info)
        history.append(row)
        self._folder.save(self._progress, self._learner.state())
        pictures.write_curves(job.out, history)


def _merit(row: dict[str, float]) -> float:
    return row["map50"] + row["map50_95"]


def _conclude(job: Job, team: Team, folder: RunFolder, progress: Progress) -> dict[str, Any]:
    """The test images are scored once, with the checkpoint that the validation images chose."""
    network, val = load_network(folder.best).network.to(team.device), job.data.val
    step = math.ceil(len(val.samples) / pictures.SHOWN)
    shown = Corpus(val.classes, val.samples[::step], val.labelled[::step])
    pictures.write_sheet(job.out / "predictions.jpg", detect_all(network, job.recipe, shown))
    split = "val" if all(sample.ignored.all() for sample in job.data.test.samples) else "test"
    return {
        "name": job.name,
        "split": split,
        **evaluate(network, job.recipe, getattr(job.data, split)).as_json(),
        "epochs": progress.history[-1]["epoch"],
        "seconds": round(progress.seconds, 1),
        "device": torch.cuda.get_device_name(team.device) if team.device.type == "cuda" else "CPU",
    }
