import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module

import numpy as np
import pytest

from edge.bundle import load_bundle
from edge.errors import InputError
from edge.inference import machine, open_backend
from edge.inference.backend import BackendError
from edge.inference.candidates import Speeds, cpu_candidates
from edge.inference.tuning import build
from edge.packing import add_graph, update_manifest
from edge.vision.detector import Detector
from tests.support.bundles import blob_bundle, blob_graph, draw
from tests.support.common import ROOT

BOTH = ["onnxruntime", "openvino"]


@pytest.fixture(autouse=True)
def x86_with_four_cores(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(machine, "is_arm", lambda: False)
    monkeypatch.setattr(machine, "has_vnni", lambda: True)
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)


@pytest.fixture
def bundle(tmp_path):
    return blob_bundle(tmp_path / "bundle")


def with_int8(bundle, *targets, default="int8"):
    for target in targets:
        model = blob_graph(1, (96, 128))
        model.doc_string = target
        add_graph(bundle.folder, [target], "int8", model.SerializeToString())
    update_manifest(bundle.folder, default_precision=default)
    return load_bundle(bundle.folder)


def ignore_input(monkeypatch, name):
    stream = vars(import_module(f"edge.inference.{name}"))[
        "Request" if name == "openvino" else "_Session"
    ]
    run = stream.run
    monkeypatch.setattr(stream, "run", lambda self, tensor: run(self, np.zeros_like(tensor)))


@pytest.mark.parametrize("name", BOTH)
def test_more_threads_than_streams_each_get_their_own_result(bundle, name):
    detector = Detector(bundle, open_backend(bundle, name=name, streams=2, strict=True))
    lefts = [5 * (n % 40) for n in range(120)]
    with closing(detector), ThreadPoolExecutor(5) as pool:
        found = pool.map(lambda x: detector.detect(draw((x, 20, x + 50, 100))).boxes[0, 0], lefts)
        assert list(found) == pytest.approx(lefts, abs=3)
    assert (detector.backend.name, detector.backend.streams, detector.backend.threads) == (
        name,
        2,
        2,
    )


@pytest.mark.parametrize(
    ("arm", "vnni", "target"),
    [
        (False, True, "onnxruntime"),
        (False, False, "onnxruntime-avx2"),
        (False, False, "openvino-avx2"),
        (True, False, "onnxruntime-arm"),
    ],
)
def test_each_cpu_gets_its_own_int8_graph(bundle, monkeypatch, arm, vnni, target):
    bundle = with_int8(bundle, *BOTH, "onnxruntime-avx2", "onnxruntime-arm", "openvino-avx2")
    monkeypatch.setattr(machine, "is_arm", lambda: arm)
    monkeypatch.setattr(machine, "has_vnni", lambda: vnni)
    assert open_backend(bundle, name=target.partition("-")[0]).graph.targets == [target]


def test_int8_that_failed_its_gate_runs_only_when_asked_for(bundle):
    bundle = with_int8(bundle, "openvino", default="fp32")
    assert open_backend(bundle).precision == "fp32"
    assert open_backend(bundle, precision="int8").precision == "int8"


def test_a_precision_that_the_bundle_lacks_is_bad_input(bundle):
    with pytest.raises(InputError, match=r"no int8 graph.*--calib"):
        open_backend(bundle, precision="int8")


def test_a_back_end_that_gives_wrong_outputs_is_passed_over(bundle, monkeypatch):
    ignore_input(monkeypatch, "openvino")
    unasked, asked = open_backend(bundle), open_backend(bundle, name="openvino")
    assert (unasked.name, unasked.problem) == ("onnxruntime", None)
    assert asked.name == "onnxruntime"
    assert "self-test" in asked.problem
    ignore_input(monkeypatch, "onnxruntime")
    with pytest.raises(BackendError, match="no back end can run"):
        open_backend(bundle)


def test_a_missing_back_end_gives_the_install_line(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert open_backend(bundle).name == "onnxruntime"
    with pytest.raises(InputError, match=r"pip install .*\[openvino\]"):
        open_backend(bundle, name="openvino", strict=True)


def test_the_remembered_fastest_is_used_until_the_machine_changes(bundle, tmp_path, monkeypatch):
    field = cpu_candidates(bundle, None, None, None)
    fps = dict.fromkeys(map(str, field), 10.0) | {"onnxruntime fp32, 2 x 2 threads": 30.0}
    Speeds(bundle, tmp_path).remember(fps)
    backend = open_backend(bundle, cache_dir=tmp_path)
    assert (backend.name, backend.streams, backend.provisional) == ("onnxruntime", 2, False)
    assert open_backend(bundle, cache_dir=tmp_path, streams=1).streams == 1
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    assert open_backend(bundle, cache_dir=tmp_path).provisional


def test_build_times_the_back_ends_even_if_no_folder_can_be_written(bundle, tmp_path, monkeypatch):
    monkeypatch.undo()  # The child process sees the real machine.
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setattr("tempfile.tempdir", str(blocked))
    assert open_backend(bundle, cache_dir=blocked, streams=1).provisional
    assert not build(bundle, cache_dir=blocked, streams=1).provisional
    speeds = Speeds(bundle, blocked).fps
    assert {name.split()[0] for name, fps in speeds.items() if fps > 0} == set(BOTH)


def test_a_running_back_end_is_kept_only_while_it_is_the_best(bundle):
    running = open_backend(bundle, name="onnxruntime")
    assert open_backend(bundle, name="onnxruntime", running=running) is running
    assert open_backend(bundle, name="openvino", running=running).name == "openvino"


def test_openvino_compiles_a_graph_once(bundle, monkeypatch):
    open_backend(bundle, name="openvino", streams=1).close()
    monkeypatch.setattr(import_module("edge.inference.openvino").ov.Core, "compile_model", None)
    assert open_backend(bundle, name="openvino", strict=True).streams == 4


def test_closing_releases_a_thread_that_waits_for_a_stream(bundle):
    backend = open_backend(bundle, name="onnxruntime", streams=1)
    with ThreadPoolExecutor(1) as pool, backend.stream():
        waiting = pool.submit(backend.run, np.zeros(bundle.manifest.input_shape, np.uint8))
        threading.Thread(target=backend.close).start()
        with pytest.raises(BackendError, match="closed"):
            waiting.result(timeout=30)


def test_no_library_keeps_an_identity_or_loads_its_telemetry(bundle, tmp_path):
    program = f"""if True:
        import sys
        from edge.vision.detector import open_detector
        sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
        for name in {BOTH}:
            open_detector(sys.argv[1], name=name, strict=True).close()
        assert not [name for name in sys.modules if "telemetry" in name]
    """
    (home := tmp_path / "home").mkdir()
    # Both libraries go quiet by themselves where they see CI's variables.
    plain = {"HOME": str(home), "TMPDIR": str(home), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-c", program, bundle.folder], env=plain, cwd=ROOT, check=True)
    assert [path.parent.name for path in home.rglob("*") if path.is_file()] == ["edgewatch"]
