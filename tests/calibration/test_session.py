import subprocess
import sys

import pytest

from tests.support.common import ROOT

FIRST_RUNS_AT_ONCE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from calibration.session import open_session
from edge.packing import synthetic_frames
from tests.support.networks import SIZE, random_detector

run = open_session(random_detector()[0], "openvino")
frame, start = synthetic_frames(1, SIZE), Barrier(2)
sys.setswitchinterval(1e-6)

def first_run(_):
    start.wait()
    return run(frame)[0].shape

print(*ThreadPoolExecutor(2).map(first_run, range(2)))
"""


def test_two_threads_can_be_the_first_to_use_openvino():
    """Its bindings set themselves up on first use, and two threads doing so deadlock."""
    pytest.importorskip("edge.inference.openvino")
    command = [sys.executable, "-c", FIRST_RUNS_AT_ONCE]
    shapes = subprocess.check_output(command, cwd=ROOT, text=True, timeout=60)
    assert shapes.strip() == "(1, 7, 8, 12) (1, 7, 8, 12)"
