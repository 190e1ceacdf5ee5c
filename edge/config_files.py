"""Reads a configuration file and the templates that it extends, as one table."""

from functools import reduce
from pathlib import Path
from typing import Any

import tomli

from edge.errors import InputError
from edge.names import look_of

MAX_FILE_BYTES = 1 << 20
MAX_TEMPLATES = 8
MAX_DEPTH = 16

Table = dict[str, Any]


def read_layers(path: Path) -> dict[Path, Table]:
    """The file's own table, then that of each template."""
    layers = {path: _read_toml(path)}
    while (template := layers[path].pop("extends", None)) is not None:
        if not isinstance(template, str) or not (path.parent / template).is_file():
            raise InputError(f"{path}: extends: expected the path of a file, got {template!r}")
        extending, path = path, (path.parent / template).resolve()
        if path in layers or len(layers) > MAX_TEMPLATES:
            raise InputError(
                f"{extending}: extends: expected at most {MAX_TEMPLATES} templates, and no circle"
            )
        layers[path] = _read_toml(path)
    return layers


def merge(layers: dict[Path, Table]) -> Table:
    return reduce(_overlay, reversed(layers.values()))


def _overlay(base: Table, changes: Table) -> Table:
    merged, spellings = dict(base), {look_of(key): key for key in base}
    for typed, value in changes.items():
        key = typed if typed in base else spellings.get(look_of(typed), typed)
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _overlay(merged[key], value) if both_tables else value
    return merged


def _read_toml(path: Path) -> Table:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
        table = tomli.loads(path.read_text(encoding="utf-8-sig"))
        _check_extent(table)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except tomli.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}{_typing_hint(error)}") from error
    except RecursionError as error:
        raise InputError(f"{path}: nested too deeply") from error
    except ValueError as error:
        raise InputError(f"{path}: holds a number that is too long") from error
    return table


def _check_extent(value: Any, depth: int = 0) -> None:
    """What passes can be merged, and shown in a message."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            _check_extent(part, depth + 1)


def _typing_hint(error: tomli.TOMLDecodeError) -> str:
    """Names the key, and never the value, which may be a password."""
    key, equals, value = error.doc.split("\n")[error.lineno - 1].partition("=")
    if error.msg.startswith(("Expected ']", "Invalid initial character")):
        return '. A name with spaces or letters beyond A-Z needs quotes: [cameras."living room"]'
    if not equals or not error.msg.startswith(("Invalid value", "Expected newline", "Unescaped")):
        return ""
    if error.msg.startswith("Unescaped"):
        return f". {key.strip()}: expected 'single quotes' around text with a backslash"
    if any(quote in value for quote in "\u201c\u201d\u201e\u2018\u2019"):
        return f'. {key.strip()}: expected straight quotes ("), not curly ones'
    return f'. {key.strip()}: expected text in "quotes", a number like 1.5, true or false'
