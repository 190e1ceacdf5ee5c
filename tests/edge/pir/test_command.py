import argparse
import os
import re
import subprocess
from contextlib import contextmanager, suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.commands.pir import _script
from edge.pir.recorder import sparkline
from edge.pir.recordings import read_recording
from tests.support.common import EDGEWATCH, edgewatch


@contextmanager
def simulator(*words):
    command = [*EDGEWATCH, "pir", "simulate", "--speed", "20", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def test_simulate_writes_a_marked_dataset_and_overwrites_none(tmp_path):
    words = ["pir", "simulate", "--out", tmp_path, "--people", 2, "--takes", 1]
    edgewatch(*words)
    takes = [read_recording(path)[0] for path in tmp_path.glob("*/*/*.csv")]
    assert [(take.counts.shape, take.simulated) for take in takes] == [((2, 800), True)] * 10
    assert "not empty" in edgewatch(*words, status=2).stderr


def test_record_adds_takes_from_a_simulated_port(tmp_path):
    link, earlier = tmp_path / "port", tmp_path / "takes" / "Zoë" / "walk" / "001.csv"
    earlier.parent.mkdir(parents=True)
    earlier.write_text("kept")
    link.symlink_to(tmp_path / "the port of a simulator that was killed")
    with simulator("--protocol", "znp", "--script", "0:walk", "--link", link) as port:
        done = edgewatch(
            *["pir", "record", "--port", port, "--protocol", "znp", "--out", tmp_path / "takes"],
            *["--person", "Zoë", "--labels", "walk", "--takes", 2, "--pause", 1],
        )
    assert "[2/2] walk" in done.stderr
    assert earlier.read_text() == "kept"
    (take,) = read_recording(earlier.with_name("003.csv"))
    assert take.counts.shape == (2, 800)
    assert not link.is_symlink()


def test_record_refuses_takes_without_movement(tmp_path):
    with simulator("--script", "") as port:
        done = edgewatch("pir", "record", "--port", port, "--out", tmp_path, "--pause", 1, status=1)
    assert "no movement" in done.stderr
    assert list(tmp_path.rglob("*.csv")) == []


def test_mistakes_are_named(tmp_path):
    record = ["pir", "record", "--port", tmp_path / "absent", "--out", tmp_path]
    (only_line,) = edgewatch(*record, status=2).stderr.splitlines()  # and no cue to get ready
    assert "missing or unplugged" in only_line
    assert "no slash" in edgewatch(*record, "--person", "../up", status=2).stderr
    assert "unknown action" in edgewatch("pir", "simulate", "--script", "1:fly", status=2).stderr


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.sampled_from([*":,. -1", "walk", "9" * 400]), max_size=8).map("".join))
def test_any_script_gives_cues_or_a_message(text):
    with suppress(argparse.ArgumentTypeError):
        assert all(0 <= second < 1e9 and action for second, action in _script(text))


def test_on_a_terminal_both_sensors_are_drawn_in_place(tmp_path):
    screen, terminal = os.openpty()
    words = ["--out", tmp_path, "--labels", "walk", "--takes", "1", "--pause", "1"]
    shown = b""
    with (
        simulator("--script", "0:walk") as port,
        subprocess.Popen([*EDGEWATCH, "pir", "record", "--port", port, *words], stderr=terminal),
        os.fdopen(screen, "rb", buffering=0) as stream,
        suppress(OSError),  # how a terminal says that its program has ended
    ):
        os.close(terminal)
        while chunk := stream.read(4096):
            shown += chunk
    assert re.search(r"sensor 1 [▁-█]+\s+sensor 2 [▁-█]+\s+recording\r\x1b\[2A", shown.decode())
    assert b"\aWalk across" in shown and b"Saved" in shown


def test_the_live_view_keeps_noise_small():
    assert sparkline(np.array([0, 505, 512, 520, 1023]), rest=512, width=600) == "▁▄▄▄█"
