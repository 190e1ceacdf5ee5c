"""The names that settings and command lines share. It imports nothing heavy, for `--help`."""

import unicodedata
from collections.abc import Collection
from typing import Literal, get_args

BackendName = Literal["onnxruntime", "openvino", "tensorrt"]
BACKEND_NAMES: tuple[BackendName, ...] = get_args(BackendName)

RuleName = Literal["fall", "helmet", "obstacles", "gestures"]
RULE_NAMES: tuple[RuleName, ...] = get_args(RuleName)


def spelled_as(name: str, known: Collection[str]) -> str:
    """The one of `known` that looks just like `name`, or else `name`.

    An accent may be part of its letter or follow it. Names are never rewritten to one of those
    forms, because topics and stored state hold them as they were typed.
    """
    if name in known:
        return name
    look = _look(name)
    return next((each for each in known if _look(each) == look), name)


def _look(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()
