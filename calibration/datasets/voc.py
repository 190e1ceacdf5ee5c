"""Pascal VOC datasets: one XML file of pixel boxes for each image."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from calibration.datasets.files import (
    UNSPLIT,
    Canvas,
    Tree,
    number,
    read_bytes,
    read_lines,
    split_in,
    warn_of_orphans,
)
from calibration.datasets.samples import Dataset, Label, Sample
from calibration.datasets.yolo import label_file
from edge.errors import InputError
from edge.names import folded

_PER_CLASS_LIST = re.compile(r".+_(train|val|trainval|test|validation|default)", re.IGNORECASE)
Annotations = dict[Path, tuple[Path, ElementTree.Element]]  # image: its XML file and content


def find_splits(tree: Tree) -> dict[str, Callable[[], Dataset]]:
    annotations = _read_annotations(tree)
    if not annotations:
        return {}
    folders = {image.parent for image in annotations}
    splits = _image_sets(tree) or tree.by_split(i for i in tree.images if i.parent in folders)
    return {split: partial(_load, images, annotations, tree) for split, images in splits.items()}


def _read_annotations(tree: Tree) -> Annotations:
    annotations: Annotations = {}
    orphans = []
    claims: dict[Path, tuple[bool, int]] = {}
    for path in tree.ending_in(".xml"):
        if (content := _read_annotation(path)) is None:
            continue
        # The file's own name comes first: <filename> goes stale when images are renamed.
        stated = _text(content, "filename")
        own_name = path.stem + (PureWindowsPath(stated).suffix or ".jpg")
        image = tree.image_called(own_name, near=path) or tree.image_called(stated, near=path)
        if image is None or len({tree.split_of(image), tree.split_of(path)} - {UNSPLIT}) > 1:
            orphans.append(path)
            continue
        # A file whose own image was deleted must not displace that of a namesake elsewhere.
        claim = folded(image.stem) == folded(path.stem), len({*image.parts} & {*path.parts})
        if claim > claims.get(image, (False, -1)):
            annotations[image], claims[image] = (path, content), claim
    warn_of_orphans(orphans)
    return annotations


def _read_annotation(path: Path) -> ElementTree.Element | None:
    """None for XML of another kind."""
    try:
        content = ElementTree.fromstring(read_bytes(path).strip() or b"<annotation/>")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from error
    if content.tag == "annotation":
        return content
    if content.find("{*}object/{*}bndbox") is not None:
        raise InputError(f"{path}: expected a plain <annotation> as its root, not <{content.tag}>")
    return None


def _image_sets(tree: Tree) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for path in tree.ending_in(".txt"):
        if path.parent.parts[-2:] != ("ImageSets", "Main") or _PER_CLASS_LIST.fullmatch(path.stem):
            continue
        split = path.stem if split_in(path.stem) == UNSPLIT else split_in(path.stem)
        for name in read_lines(path):
            image = tree.image_called(f"{name}.jpg", path) or tree.image_called(name, path)
            if image is None:
                raise InputError(f"{path} lists {name}, but there is no such image")
            splits.setdefault(split, []).append(image)
    return splits


def _load(images: list[Path], annotations: Annotations, tree: Tree) -> Dataset:
    for image in images:  # One click in labelImg changes the format halfway through a folder.
        if image not in annotations and (text := label_file(image, tree)) and read_lines(text):
            raise InputError(
                f"{tree.root} mixes label formats: {next(iter(annotations.values()))[0]} is "
                f"Pascal VOC, but {image.name} has only YOLO's {text}. Save all in one format"
            )
    objects = [found for _, content in annotations.values() for found in content.findall("object")]
    classes = sorted({_text(found, "name") for found in objects} - {""})
    class_ids = {name: class_id for class_id, name in enumerate(classes)}
    samples = [
        Sample.from_labels(image, _labels(image, *annotations[image], class_ids))
        if image in annotations
        else Sample.from_labels(image, [])
        for image in images
    ]
    return Dataset(classes, samples)


def _labels(
    image: Path, path: Path, content: ElementTree.Element, class_ids: dict[str, int]
) -> list[Label]:
    try:
        size = [number(_text(content, f"size/{side}") or 0) for side in ("width", "height")]
        canvas = Canvas(image, *size)
        return [_label(found, canvas, class_ids) for found in content.findall("object")]
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _label(found: ElementTree.Element, canvas: Canvas, class_ids: dict[str, int]) -> Label:
    name = _text(found, "name")
    corners = [_text(found, f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax")]
    if not name or not all(corners):
        raise ValueError("each <object> needs a <name> and a <bndbox> with xmin, ymin, xmax, ymax")
    x1, y1, x2, y2 = map(number, corners)
    # Whole numbers count pixels from 1, both ends included; CVAT's decimals are positions.
    first = float(all(corner.isdigit() for corner in corners) and x2 > x1 and y2 > y1)
    difficult = _text(found, "difficult").lower() in ("1", "true", "yes")
    return Label(class_ids[name], canvas.fractions([x1 - first, y1 - first, x2, y2]), difficult)


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
