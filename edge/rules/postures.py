"""What a model's class names say about the person in a box."""

from collections.abc import Sequence
from typing import Literal

from edge.errors import InputError, listed
from edge.rules.base import pick_classes, plain_name
from edge.rules.settings import FallSettings

Posture = Literal["upright", "lying", "unknown"]

LYING = {"lying", "lie", "lay", "laying", "prone", "down", "sleep", "sleeping"}
LYING |= {"fall", "falls", "fallen", "falling", "falldown", "fell"}
UPRIGHT = {"upright", "up", "stand", "standing", "walk", "walking", "run", "running", "normal"}
UPRIGHT |= {"sit", "sitting", "seated", "bend", "bending", "squat", "squatting", "kneel"}
UPRIGHT |= {"kneeling", "crouch", "crouching", "adl", "nofall", "nonfall", "notfall"}
PERSON = {"person", "persons", "people", "human", "pedestrian", "man", "woman", "body", "patient"}
NEGATIONS = {"no", "non", "not"}
FILLERS = {"detected", "detection", "on", "the", "floor", "ground", "pose", "posture", "getting"}


def _posture(label: str) -> Posture | None:
    words = {word for word in plain_name(label).split() if any(map(str.isalpha, word))} - FILLERS
    if not words <= LYING | UPRIGHT | PERSON | NEGATIONS:
        return None  # a thumbs down or a sleeping bag
    if words & UPRIGHT or (words & LYING and words & NEGATIONS):
        return "upright"
    if words & LYING:
        return "lying"
    return "unknown" if words and words <= PERSON else None


def class_postures(classes: Sequence[str], settings: FallSettings) -> dict[str, Posture]:
    """The classes that are people. With a plain person detector every posture is unknown."""
    postures = {label: posture for label in classes if (posture := _posture(label))}
    for label in pick_classes(classes, settings.upright_classes, "fall.upright_classes", ()):
        postures[label] = "upright"
    for label in pick_classes(classes, settings.lying_classes, "fall.lying_classes", ()):
        postures[label] = "lying"
    if not postures:
        raise InputError(
            f"the fall rule needs a model that finds people, but this one has {listed(classes)}: "
            "use the built-in fall model, or name its classes for people in fall.upright_classes "
            "and fall.lying_classes"
        )
    return postures
