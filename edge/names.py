"""Names: the fixed ones, and how users' own compare. It imports nothing heavy, for `--help`."""

import unicodedata
from collections.abc import Collection
from typing import Literal, get_args

BackendName = Literal["onnxruntime", "openvino", "tensorrt"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)

RuleName = Literal["fall", "helmet", "obstacles", "gestures"]
RULE_NAMES: tuple[RuleName, ...] = get_args(RuleName)


def folded(name: object) -> str:
    """The same for names that differ in case, or in how a Mac spells their accents."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def spelled_as(name: str, known: Collection[str]) -> str:
    """The one of `known` that looks just like `name`, or else `name`.

    An accent may be part of its letter or follow it. Names are never rewritten to one of those
    forms, because topics and stored state hold them as they were typed.
    """
    if name in known:
        return name
    return next((each for each in known if look_of(each) == look_of(name)), name)


def look_of(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()
