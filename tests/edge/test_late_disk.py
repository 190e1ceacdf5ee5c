"""A state disk that is mounted at every possible moment, by a swap of folders between two lines."""

import itertools
import json
import shutil
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from edge.delivery import database, outbox
from edge.delivery.outbox import FILE_NAME, Outbox
from edge.errors import EdgewatchError
from edge.ops import files, models
from edge.ops.models import ModelStore
from edge.rules.zones import Zone
from edge.service import drawn_zones
from edge.service.drawn_zones import DrawnZones
from tests.support.common import wait_for

BED = {"bed": Zone(kind="rest", points=[(0, 0), (1, 0), (1, 1)])}


@pytest.fixture
def disk():
    """In memory, for a sweep syncs a thousand times."""
    with TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "disk").mkdir()
        yield Path(folder, "disk")


class Moment:
    """A copy of `disk` takes the place of the empty folder `state` after `lines` lines of code."""

    def __init__(self, disk, lines):
        self._disk = shutil.copytree(disk, disk.parent / str(lines) / "disk")
        self._lines_left = itertools.count(lines, -1)
        self.state = self._disk.with_name("state")
        self.state.mkdir()

    @property
    def came(self):
        return not self._disk.exists()

    @contextmanager
    def counting(self, *modules):
        sources, before = {module.__file__ for module in modules}, sys.gettrace()

        def trace(frame, kind, _):
            if frame.f_code.co_filename not in sources:
                return None
            if kind == "line" and next(self._lines_left) == 0:
                self.state.rename(self.state.with_name("covered"))
                self._disk.rename(self.state)
            return trace

        sys.settrace(trace)
        threading.settrace(trace)
        try:
            yield
        finally:
            sources.clear()
            sys.settrace(before)
            threading.settrace(before)


def at_every_moment(disk, check):
    """Until `check` runs through without the disk coming."""
    for lines in itertools.count():
        check(moment := Moment(disk, lines))
        if not moment.came:
            break
    assert lines > 2


def send(box, *numbers):
    fall = {"type": "fall", "severity": "critical", "cause": "detected"}
    box.add([fall | {"n": number} for number in numbers], {})
    box.flush()


@pytest.mark.parametrize("unsent", [[], [0, 1]])
@pytest.mark.parametrize("covered", ["nothing", "an empty folder", "a damaged file"])
def test_the_outbox_keeps_the_disks_events_and_its_own(disk, monkeypatch, covered, unsent):
    monkeypatch.setattr(outbox, "DISK_PATIENCE_S", 60)
    monkeypatch.setattr(outbox, "DISK_CHECK_S", 0.01)
    # Where there was a folder, the new one is taken up at once and not at the next retry.
    monkeypatch.setattr(outbox, "DISK_RETRY_S", 0.01 if covered == "nothing" else 600)
    if unsent:
        earlier = Outbox(disk, 100)
        send(earlier, *unsent)
        earlier.close(30)
    for leftover in ("outbox.new", f"{FILE_NAME}.damaged-1"):
        (disk / leftover).touch()

    def check(moment):
        state, followed = moment.state, []
        if covered == "nothing":
            state.rmdir()
            state.symlink_to("absent")
        elif covered == "a damaged file":
            (state / FILE_NAME).write_text("noise" * 100)
        with moment.counting(database):
            box = Outbox(state, 100, lambda _: followed.append(moment.came))
            send(box, 2)
            wait_for(lambda: len(followed) > 1 or not box.problem)
        if moment.came:
            wait_for(lambda: (state / FILE_NAME).exists() and not box.problem)
        box.close(30)
        if moment.came:
            with closing(Outbox(state, 100)) as again:
                assert sorted(json.loads(b)["n"] for _, b in again.after(0, 9)) == [*unsent, 2]
            assert any(followed)
            assert not box.damage or covered == "a damaged file"

    at_every_moment(disk, check)


def test_drawing_a_zone_keeps_the_disks_other_zones(disk):
    DrawnZones(disk).keep("a", {}, BED)

    def check(moment):
        with moment.counting(drawn_zones, files):
            DrawnZones(moment.state).keep("b", {}, BED)
        assert not moment.came or DrawnZones(moment.state).of("a", {}) == BED

    at_every_moment(disk, check)


def test_installing_a_model_keeps_the_disks_own(disk):
    def install(folder, text):
        ModelStore(folder).install("ward", lambda staged: (staged / "mark").write_text(text))

    install(disk, "older")
    install(disk, "old")

    def check(moment):
        with moment.counting(models, files), suppress(OSError, EdgewatchError):
            install(moment.state, "new")
        store = ModelStore(moment.state)
        marks = [
            (store.folder("ward", version) / "mark").read_text()
            for version in store.history("ward").versions
        ]
        assert not moment.came or marks in (["older", "old"], ["older", "old", "new"])

    at_every_moment(disk, check)
