"""CSV as spreadsheets save it: any of the usual separators, decimal commas, titles, empty rows."""

import csv
import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from edge.errors import InputError

MAX_BYTES = 32 << 20
MAX_TITLE_ROWS = 50
STEADY_ROWS = 120
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
_PADDING = re.compile(r"[\s'\u2019]")  # also Swiss and French thousands separators
_TIME_OF_DAY = re.compile(r"(?<!\d)(\d\d?):(\d\d)(?::(\d\d))?([.,]\d{1,9})?")
_OTHER_TIME = re.compile(r"[\d\W_TZ]{8,40}|[\d.,]+\s*[mµu]?s")  # as 20260503T120001, or 40 ms
_DATE = re.compile(r"\d{4}(\W\d\d?){2}|(\d\d?\W){2}\d{4}|(\d\d?/){2}\d\d")
_UNIX_SECOND = re.compile(r"[1-3]\d{9}([.,]0*)?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    path: Path
    title: str  # whatever stands above the data
    header: list[str]  # as plain names; empty where there is none
    rows: list[tuple[str, ...]]
    lines: list[int]  # of each row in the file

    def texts(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]

    def names(self, column: int) -> list[str]:
        return list(map(cache(plain_name), self.texts(column)))

    def numbers(self, column: int, whole: bool = False) -> np.ndarray:
        """`whole` says that the numbers are large and whole, so that `1.870` is ambiguous."""
        cells = self.texts(column)
        values = {}
        for cell in dict.fromkeys(cells):
            value = _number(cell)
            if value is None or (whole and _MAYBE_THOUSANDS.fullmatch(cell)):
                fix = "expected a number" if value is None else "save it without thousands marks"
                raise self.error(
                    cells.index(cell), f"column {column + 1} holds {cell[:40]!r}: {fix}"
                )
            values[cell] = value
        return np.array([values[cell] for cell in cells])

    def holds_text_times(self, column: int) -> bool:
        """A date alone, or one time copied into every row, says nothing of the rate."""
        cells = self.texts(column)
        first = next(filter(None, cells), "")
        if _number(first) is not None or _DATE.fullmatch(first) or len(set(cells)) <= 2:
            return False
        return bool(_TIME_OF_DAY.search(first) or _OTHER_TIME.fullmatch(first))

    def holds_unix_seconds(self, column: int) -> bool:
        """Whole ones, each shared by several rows."""
        cells = dict.fromkeys(self.texts(column))
        if not 1 < len(cells) < len(self.rows) / 2 or not all(map(_UNIX_SECOND.fullmatch, cells)):
            return False
        return bool(np.median(np.diff([int(cell[:10]) for cell in cells])) == 1)

    def text_times(self, column: int) -> np.ndarray:
        """In seconds. Dates are skipped, so the order of their parts cannot be mistaken."""
        times, period = [], 12 * 3600  # past midnight, or noon on a 12-hour clock
        for row, cell in enumerate(self.texts(column)):
            if not (match := _TIME_OF_DAY.search(cell)):
                fix = "expected a time such as 12:00:01.250, or seconds"
                raise self.error(row, f"column {column + 1} holds {cell[:40]!r}: {fix}")
            *parts, fraction = match.groups("")
            if fraction and not parts[2]:  # a spreadsheet shows 12:00:01.3 as 00:01.3
                parts, period = ["0", *parts[:2]], 3600
            hours, minutes, seconds = (int(part or 0) for part in parts)
            times.append(3600 * hours + 60 * minutes + seconds + (_number(fraction) or 0.0))
        return np.unwrap(times, period=period)

    def steady_step(self, column: int) -> float | None:
        """The mean step of a column that rises from row to row, as no signal does for long."""

        def steps(rows: list[tuple[str, ...]]) -> np.ndarray:
            cells = (row[column] if column < len(row) else "" for row in rows)
            return np.diff(np.array([_number(cell) for cell in cells], float))

        first = steps(self.rows[:STEADY_ROWS])
        if len(self.rows) < STEADY_ROWS or not (first > 0).all():
            return None
        # A sensor may rise as it warms up, and a clock may start again at each take.
        return float(first.mean()) if np.mean(steps(self.rows) > 0) > 0.9 else None

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {problem}")


def read_table(path: Path, known_column: str) -> Table:
    """A name that matches the pattern `known_column` marks its row as the header."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB: split it")
    try:
        numbered = dict(_rows_by_line(path))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not CSV in UTF-8; save it as 'CSV UTF-8' ({error})") from error
    rows = list(numbered.values())
    top = [[plain_name(cell) for cell in row] for row in rows[:MAX_TITLE_ROWS]]
    header, first = _header(top, known_column)
    if first is None:
        raise InputError(f"{path} holds no samples: expected rows of ADC counts, as in '512,498'")
    title = " ".join(cell for row in rows[:first] for cell in row)
    return Table(path, title, header, rows[first:], list(numbered)[first:])


def plain_name(text: str) -> str:
    """The same for every way of typing one name."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")


def _rows_by_line(path: Path) -> Iterator[tuple[int, tuple[str, ...]]]:
    with path.open(encoding="utf-8-sig") as file:
        separator = _separator(list(islice(file, 200)))
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for row in reader:
            while row and not row[-1].strip():
                row.pop()
            if row:  # counts repeat, so interning them saves most of the memory
                yield reader.line_num, tuple(map(sys.intern, row))


def _separator(lines: list[str]) -> str:
    """The one that most rows hold. A comma comes last, since it may be a decimal mark."""
    sample = [line for line in lines if line.strip()]
    for separator in ";\t|,":
        if sum(separator in line for line in sample) > len(sample) / 2:
            return separator
    return " " if all(" " in line.strip() for line in sample[-20:]) else ";"


def _header(top: list[list[str]], known_column: str) -> tuple[list[str], int | None]:
    """The header, and where the data begin."""
    numeric = [[_number(cell) is not None for cell in row] for row in top]
    named = [
        index
        for index, row in enumerate(top)
        if not any(numeric[index]) and any(re.fullmatch(known_column, name[:40]) for name in row)
    ]
    if named:
        index = max(named, key=lambda at: len(top[at]))  # a heading above it is narrower
        return top[index], next((at for at in range(index, len(top)) if any(numeric[at])), None)
    # Otherwise they begin at a row with numbers, and with no text where the next has a number.
    for index, (flags, following) in enumerate(pairwise([*numeric, []])):
        cells = zip(top[index], flags, following, strict=False)
        if any(flags) and all(is_number or not cell for cell, is_number, due in cells if due):
            return top[index - 1] if index else [], index
    return [], None


def _number(cell: str) -> float | None:
    bare = _PADDING.sub("", cell)
    return float(bare.replace(",", ".")) if len(bare) < 40 and _NUMBER.fullmatch(bare) else None
