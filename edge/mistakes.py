"""Turns a failed validation into lines that give the file, the key and what was expected."""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from edge.errors import listed
from edge.names import spelled_as

_MOST_LINES = 20
_MAY_BE_SECRET = re.compile(r"password|^url |^source |[@{]")
_EXPECTED = {
    "model_type": "expected a table",
    "dict_type": "expected a table",
    "tuple_type": "expected a list in [brackets]",
    "list_type": "expected a list in [brackets]",
    "string_type": 'expected text in "quotes"',
    "path_type": 'expected a path in "quotes"',
    "too_long": "expected at most {max_length} items",
    "too_short": "expected {min_length} or more items",
}


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message


def describe_mistakes(
    model: type[BaseModel], error: ValidationError, layers: Mapping[Path, dict[str, Any]]
) -> str:
    """`layers` holds each file's table; the first that has a key is blamed for it."""
    mistakes = error.errors()
    # A list whose only item is wrong is also reported as too short.
    parents = {mistake["loc"][:-1] for mistake in mistakes}
    told = [each for each in mistakes if each["type"] != "too_short" or each["loc"] not in parents]
    return "\n".join(
        f"{_file_of(mistake['loc'], layers)}: {_dotted(mistake['loc'])}: {_explain(model, mistake)}"
        for mistake in told[:_MOST_LINES]
    )


def _explain(model: type[BaseModel], mistake: ErrorDetails) -> str:
    *above, key = mistake["loc"] or ("",)
    fields = _table_at(model, above).model_fields
    if mistake["type"] == "extra_forbidden":
        return f"unknown key; {_suggest_key(model, str(key), list(fields))}"
    meaning = fields[str(key)].description if key in fields else None
    if mistake["type"] == "missing":
        return f"missing; expected {meaning or 'a value'}"
    expected = _EXPECTED.get(mistake["type"], "").format_map(mistake.get("ctx", {}))
    expected = expected or mistake["msg"].removeprefix("Value error, ")
    expected = expected.replace("Input should be", "expected")
    value = mistake["input"]
    if not _MAY_BE_SECRET.search(f"{key} {value!r}"):
        expected += f", got {repr(value)[:80]}"
    if mistake["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", mistake["ctx"]["expected"])
        return expected + "".join(f'; did you mean "{c}"?' for c in _closest(str(value), choices))
    return f"{expected} ({meaning})" if meaning and mistake["type"] != "value_error" else expected


def _suggest_key(model: type[BaseModel], key: str, known: list[str]) -> str:
    if closest := _closest(key, known):
        return f'did you mean "{closest[0]}"?'
    if key in model.model_fields:
        return "it belongs at the top of the file, above every [table]"
    return f"expected one of {', '.join(known)}"


def _closest(word: str, choices: Sequence[str]) -> list[str]:
    return get_close_matches(word.lower()[:100], choices, n=1)


def _table_at(model: type[BaseModel], keys: Sequence[str | int]) -> type[BaseModel]:
    steps = iter(keys)
    for key in steps:
        field = model.model_fields.get(str(key))
        kinds = list(_types_in(field.annotation)) if field else []
        if {dict, list, tuple} & set(map(get_origin, kinds)):
            next(steps, None)  # the user's own name for an entry, or its position
        tables = (k for k in kinds if hasattr(k, "model_fields"))
        model = next(tables, model)
    return model


def _types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in get_args(annotation):
        yield from _types_in(part)


def _file_of(keys: Sequence[str | int], layers: Mapping[Path, dict[str, Any]]) -> Path:
    def has(table: Any, keys: Sequence[str | int]) -> bool:
        if not keys or not isinstance(table, dict):
            return True
        key = spelled_as(str(keys[0]), table)
        return key in table and has(table[key], keys[1:])

    return next((path for path, table in layers.items() if has(table, keys)), next(iter(layers)))


def _dotted(keys: Sequence[str | int]) -> str:
    parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys if key != "[key]")
    return listed(["".join(parts).lstrip(".")])
