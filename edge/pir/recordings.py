"""PIR recordings on disk: CSV with a column of ADC counts for each sensor."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from edge.errors import InputError
from edge.ops.files import write_atomically
from edge.pir.tables import Table, read_table
from edge.pir.windows import MAX_BRIDGED_S, RATE_HZ, interpolate

FORMAT = 1
MAX_COUNT = 65535
MIN_RATE_HZ, MAX_RATE_HZ = 5, 2000
WRAPPED_WIDTH = 10  # headerless rows this wide are one long series, wrapped
_USUAL_STEPS = (1, 0.01, 10, 10_000)  # a row number, or 100 Hz in s, ms or µs
_NAMELESS = ("unknown", "unnamed", "ignored")
_SAME_TIME_S = 0.5 / MAX_RATE_HZ  # a logger stamps the rows of one packet microseconds apart
_FRACTION_LAST = re.compile(r":\d\d[.,]\d+( ?[+-]\d\d:?\d\d)?\D*$")
_MARK = re.compile(r"edgewatch PIR recording v(\d+)( simulated)?", re.IGNORECASE)
_ROLES = {
    "label": r"label|activity|action|class",
    "person": r"person|subject",
    "take": r"take|trial",
    "ms": r"(t|time|timestamp)?\W*_?(ms|millis|milliseconds)\W*",
    "seconds": r"(t|time|timestamp|seconds)(\W*_?(s|sec|seconds)\W*)?",
    "unnamed": r"|unnamed.*",
    "ignored": r"#|n|id|index|row|sample",
    "sensor": r"(sensor|pir|ch|channel|value|adc|count)s?[\W_]*[\dab]?\W*|[as]\d",
}


@dataclass(frozen=True)
class Stretch:
    """Samples with one label and no long gap."""

    counts: np.ndarray  # [sensors, n] at 100 Hz
    start_s: float = 0
    label: str = ""
    person: str = ""
    simulated: bool = False


def write_recording(path: Path, counts: np.ndarray, simulated: bool) -> None:
    lines = [
        f"# edgewatch PIR recording v{FORMAT}{' simulated' * simulated}",
        ",".join(f"sensor{number + 1}" for number in range(len(counts))),
        *(",".join(map(str, sample)) for sample in np.rint(counts.T).astype(int).tolist()),
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    # Readable by all, or takes recorded under sudo could not be copied off the box.
    write_atomically(path, ("\n".join(lines) + "\n").encode(), 0o644)


def read_recording(path: Path) -> list[Stretch]:
    table = read_table(path, _ROLES["sensor"])
    mark = _MARK.search(table.title)
    if mark and int(mark[1]) > FORMAT:
        raise InputError(
            f"{path} is a recording of format {mark[1]}, and this edgewatch reads up to {FORMAT}. "
            "Upgrade edgewatch."
        )
    simulated = bool(mark and mark[2])
    roles = _roles(table)
    if roles is None:
        return [Stretch(_unwrapped(table), simulated=simulated)]
    counts = np.array([_counts(table, column) for column in roles["sensor"]])
    times = _times(table, roles)
    tags = [
        table.names(roles[role][0]) if role in roles else [""] * len(times)
        for role in ("label", "person", "take")
    ]
    steps = np.diff(times)
    retagged = np.array([a != b for a, b in pairwise(zip(*tags, strict=True))], bool)
    breaks = (steps < 0) | (steps > MAX_BRIDGED_S) | retagged
    stretches, shift, end_s = [], -times[0], 0.0
    for first, stop in pairwise([0, *(np.flatnonzero(breaks) + 1), len(times)]):
        if first and steps[first - 1] < 0:  # each take may have its own clock
            shift = end_s - times[first]
        ticks = (times[first:stop] - times[first]) * RATE_HZ
        signal = interpolate(np.arange(round(ticks[-1]) + 1), ticks, counts[:, first:stop])
        label, person, _ = (column[first] for column in tags)
        stretches.append(Stretch(signal, float(times[first] + shift), label, person, simulated))
        end_s = stretches[-1].start_s + signal.shape[1] / RATE_HZ
    return stretches


def _roles(table: Table) -> dict[str, list[int]] | None:
    """The columns by what they hold, or None for a wrapped series."""
    width = max(map(len, table.rows))
    named = [
        next((role for role, names in _ROLES.items() if re.fullmatch(names, name[:40])), "unknown")
        for name in table.header
    ]
    if len(named) < width and "sensor" in named:
        row = next(index for index, row in enumerate(table.rows) if len(row) > len(named))
        raise table.error(
            row,
            "more values than the header names; if a comma is a decimal mark "
            "here, save the file with semicolons",
        )
    if len(named) < width:  # a title, not a header
        if width >= WRAPPED_WIDTH:
            return None
        named = ["unknown"] * width
    roles: dict[str, list[int]] = {}
    if (stamps := _stamps_column(table, named)) is not None:
        named[stamps] = "stamps"
    timed = not {"stamps", "seconds", "ms"}.isdisjoint(named)
    for column, role in enumerate(named):
        if role not in ("unknown", "unnamed") or not _is_a_clock(table, column, timed):
            roles.setdefault(role, []).append(column)
    sensors = sorted(roles.get("sensor", []), key=lambda c: re.sub(r"\W|_", "", table.header[c]))
    roles["sensor"] = sensors or roles.get("unknown", [])
    if not 1 <= len(roles["sensor"]) <= 2:
        raise InputError(
            f"{table.path}: cannot tell which of its {width} columns hold the one or two sensors; "
            "name them sensor1 and sensor2 in a header row"
        )
    return roles


def _stamps_column(table: Table, named: list[str]) -> int | None:
    """Times such as 12:00:01.250 or 1777777777, under any name, unless another gives the time."""
    clocks = [column for column, role in enumerate(named) if role in ("seconds", "ms")]
    others = [column for column, role in enumerate(named) if role in _NAMELESS]
    found = [
        c for c in clocks or others if table.holds_text_times(c) or table.holds_unix_seconds(c)
    ]
    column = max(found, key=lambda each: len(set(table.texts(each))), default=None)
    if column is None or len(table.header) >= len(named):
        return column
    # With no header, 12:00:01,250,512 may hold one count or two; 12:00:01.250 -> 512 hides one.
    return column if _FRACTION_LAST.search(table.texts(column)[0]) else None


def _is_a_clock(table: Table, column: int, timed: bool) -> bool:
    """Under a name that we do not know. It is no sensor, and must not hide another rate."""
    step = table.steady_step(column)
    if step and not timed and not np.isclose(step, _USUAL_STEPS, rtol=0.05).any():
        raise table.error(
            0, f"column {column + 1} looks like a time: name it time_s or time_ms, or remove it"
        )
    return step is not None


def _unwrapped(table: Table) -> np.ndarray:
    lines = [line for line, row in zip(table.lines, table.rows, strict=True) for _ in row]
    series = Table(table.path, "", [], [(cell,) for row in table.rows for cell in row], lines)
    return _counts(series, 0)[None].astype(np.float32)


def _counts(table: Table, column: int) -> np.ndarray:
    counts = table.numbers(column, whole=True)
    if (wrong := np.flatnonzero((counts < 0) | (counts > MAX_COUNT))).size:
        raise table.error(wrong[0], f"{counts[wrong[0]]:g} is no ADC count (0 to {MAX_COUNT})")
    if counts.max() < 20 and (counts % 1).any():
        raise table.error(0, "these look like volts; expected ADC counts, as in '512,498'")
    return counts


def _times(table: Table, roles: dict[str, list[int]]) -> np.ndarray:
    if "stamps" in roles:
        (column,) = roles["stamps"]
        read = table.numbers if table.holds_unix_seconds(column) else table.text_times
        times = _evened(table, read(column))
    elif "seconds" in roles:
        times = table.numbers(roles["seconds"][0])
    elif "ms" in roles:
        times = table.numbers(roles["ms"][0], whole=True) / 1000
    else:
        return np.arange(len(table.rows)) / RATE_HZ
    step = np.median(np.diff(times)) if len(times) > 1 else 1 / RATE_HZ
    if not 1 / MAX_RATE_HZ <= step <= 1.01 / MIN_RATE_HZ:
        raise InputError(
            f"{table.path}: its rows are {step:g} s apart; expected {MIN_RATE_HZ} to {MAX_RATE_HZ} "
            "a second. Name the time column time_s or time_ms after its unit, or remove it."
        )
    return times


def _evened(table: Table, times: np.ndarray) -> np.ndarray:
    """Where rows share their times, as with whole seconds, they get the mean rate. Gaps stay."""
    steps = np.diff(times)
    ticks = np.flatnonzero(abs(steps) > _SAME_TIME_S)
    if len(ticks) > len(steps) / 2:
        return times
    if len(ticks) < 2 or not 0 < (tick_s := np.median(steps[ticks])) <= 1:
        raise InputError(
            f"{table.path}: its times are too coarse to give its rate; save them with their "
            f"seconds, or remove that column if there are {RATE_HZ} rows a second"
        )
    gaps = (steps < 0) | (steps > tick_s + MAX_BRIDGED_S)
    whole = slice(ticks[0] + 1, ticks[-1] + 1)  # the first and last tick are cut short
    return np.cumsum(np.append(0, np.where(gaps, steps, steps[whole][~gaps[whole]].mean())))
