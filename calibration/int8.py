"""Adds INT8 graphs to a bundle: calibrate, search, judge, report."""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from calibration import frames
from calibration.datasets import Dataset, Sample, load_dataset
from calibration.gate import FP32, Verdict, judge
from calibration.metrics import check_scorable
from calibration.quantize.quantizer import Quantizer
from calibration.quantize.targets import TARGETS
from calibration.report import write_report
from calibration.search import Search
from calibration.session import Draft
from edge.bundle import Bundle, load_bundle
from edge.errors import InputError, listed
from edge.manifest import ANY_TARGET, Manifest
from edge.packing import add_graph, update_manifest
from edge.vision.preprocess import letterbox
from edge.vision.sources import read_image

log = logging.getLogger(__name__)

FEW_IMAGES = 20
SEARCH_IMAGES = 24
CHECK_IMAGES = 100


def add_int8(folder: Path, args: argparse.Namespace, report: Path) -> Bundle:
    """`args` are those of `calibration.arguments`. INT8 becomes the default only if it passes."""
    bundle = load_bundle(folder)
    model, entry = bundle.manifest, bundle.graph_for(ANY_TARGET, "fp32")
    if model.task != "detect" or entry is None:
        raise InputError(f"--calib is for detectors; {model.name} runs in FP32 only")
    fp32 = bundle.path_of(entry).read_bytes()
    judged_as = {name: TARGETS[name].twin or name for name in args.target or TARGETS}
    # Our own workers fill the cores; numpy's would spin beside them and double the time.
    with TemporaryDirectory(prefix="edgewatch-") as scratch, threadpool_limits(1, "blas"):
        picks, held_out = _choose_images(model, args, Path(scratch))
        search = _calibrate(fp32, model, picks, args.ranges)
        floats = {
            name: _float_layers(search, name, args.float_layers)
            for name in dict.fromkeys(judged_as.values())
        }
        graphs = {name: search.quantize(TARGETS[name], kept) for name, kept in floats.items()}
        log.info("Comparing INT8 with FP32 on %d other images", len(held_out.samples))
        verdicts = judge(model, {FP32: Draft(fp32), **graphs}, held_out, args.max_drop)
        results = {name: _result(verdicts[twin], floats[twin]) for name, twin in judged_as.items()}
        seen = verdicts[FP32].agreement().objects
        summary: dict[str, Any] = {
            "passed": not all(result["problems"] for result in results.values()),
            "calibration_images": len(picks.images),
            "checked_images": len(held_out.samples),
            "unchecked_classes": [name for name in model.classes if not seen[name]],
            "ranges_by_stride": {str(stride): name for stride, name in search.ranges.items()},
            FP32: _accuracy(verdicts[FP32]),
            "targets": results,
        }
        write_report(report, model, summary, verdicts, search.errors)
    _tell(summary, report)
    return _store(bundle, search, summary)


def _store(bundle: Bundle, search: Search, summary: dict[str, Any]) -> Bundle:
    for name, result in summary["targets"].items():
        # Without its graph, a target that failed falls back to float while the others use INT8.
        if not (summary["passed"] and result["problems"]):
            graph = search.quantize(TARGETS[name], result["float_layers"])
            add_graph(bundle.folder, [name], "int8", graph.onnx, graph.outputs)
    return update_manifest(
        bundle.folder,
        accuracy=bundle.manifest.accuracy | {"int8": summary},
        default_precision="int8" if summary["passed"] else "fp32",
    )


def _choose_images(
    model: Manifest, args: argparse.Namespace, scratch: Path
) -> tuple[frames.Picks, Dataset]:
    """The images to calibrate on, and others to judge on."""
    labelled = load_dataset(args.val).named_for(model.classes) if args.val else None
    if labelled:
        check_scorable(labelled, model.classes)
    # As many frames are held out as are asked for, and a low --calib-images would starve the gate.
    wanted = args.calib_images if labelled else max(args.calib_images, CHECK_IMAGES)
    candidates = frames.gather(args.calib, wanted, model.input_size, scratch)
    if labelled:
        picks = frames.most_varied(candidates, args.calib_images)
        unseen = _unseen(labelled, picks.images)
        if 4 * len(unseen.samples) >= len(labelled.samples):
            return picks, unseen
    candidates, spare = frames.hold_out(candidates)
    picks = frames.most_varied(candidates, args.calib_images)
    unlabelled = [Sample.from_labels(candidate.image, []) for candidate in spare]
    return picks, _unseen(labelled or Dataset([], unlabelled), picks.images)


def _unseen(dataset: Dataset, images: Sequence[Path]) -> Dataset:
    seen = set(map(frames.fingerprint, images))
    samples = [each for each in dataset.samples if frames.fingerprint(each.image) not in seen]
    return replace(dataset, samples=samples, classes=dataset.classes if samples else [])


def _calibrate(fp32: bytes, model: Manifest, picks: frames.Picks, ranges: str) -> Search:
    log.info("Calibrating on %d images", len(picks.images))
    if len(picks.images) < FEW_IMAGES:
        log.warning("that is few: 100 or more varied images make INT8 safer")
    quantizer = Quantizer(fp32, model, picks)
    images = map(read_image, frames.spread(picks.images, SEARCH_IMAGES))
    probes = [letterbox(image, model.input_size) for image in images]
    search = Search(quantizer, fp32, model, probes)
    search.choose_ranges(ranges)
    return search


def _float_layers(search: Search, target: str, count: int | None) -> list[str]:
    if count is None:
        return search.fewest_floats(TARGETS[target])
    return search.ranking[:count] if count else []


def _accuracy(verdict: Verdict) -> dict[str, float]:
    keys = ("map50", "map50_95", "recall") if verdict.scores else ()
    return {key: round(getattr(verdict.scores, key), 5) for key in keys}


def _result(verdict: Verdict, float_layers: list[str]) -> dict[str, Any]:
    agreement = verdict.agreement()
    totals = {"objects": agreement.objects.total(), "missed": agreement.missed.total()}
    outcome = {"problems": verdict.problems, "float_layers": float_layers}
    return outcome | _accuracy(verdict) | agreement._asdict() | totals


def _tell(summary: dict[str, Any], report: Path) -> None:
    for name, result in summary["targets"].items():
        if result["problems"]:
            log.warning("INT8 is not used for %s: %s", name, "; ".join(result["problems"]))
            continue
        figure = f"{result['objects'] - result['missed']} of FP32's {result['objects']} objects"
        if "map50_95" in result:
            figure = f"mAP50-95 {result['map50_95']:.4f} (FP32 {summary[FP32]['map50_95']:.4f})"
        floats = len(result["float_layers"])
        log.info("INT8 for %s passes: %s, %d float layers", name, figure, floats)
    if summary["passed"] and (unchecked := summary["unchecked_classes"]):
        log.warning(
            "INT8 is unchecked for what FP32 saw in none of the images: %s", listed(unchecked)
        )
    log.info("Report: %s. It shows your images: keep it as private as they are.", report)
