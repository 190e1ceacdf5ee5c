"""Runs a graph that is not in a bundle yet. Threads can share what these functions return."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import onnxruntime

from edge.bundle import Run
from edge.inference import machine
from edge.inference.backend import Backend, Candidate, Layout
from edge.manifest import Description, Encoding, Graph
from edge.vision.decode import Decoder

_MOST_COPIES = 4


class Draft(NamedTuple):
    onnx: bytes
    outputs: Sequence[Encoding] = ()


def open_session(graph: bytes, engine: str = "onnxruntime") -> Run:
    """onnxruntime runs any graph, but only OpenVINO runs its own quickly."""
    if engine == "openvino" and machine.has_vnni() and find_spec("openvino"):
        return _open_openvino(graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not (machine.has_vnni() or machine.is_arm()):
        # Slower kernels that do not overflow, so that every target is judged by its own numbers.
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda tensor: session.run(None, {name: tensor})


def decoder_for(graph: Draft, model: Description) -> Decoder:
    return Decoder(model, Graph.model_construct(outputs=graph.outputs))


def _open_openvino(graph: bytes) -> Run:
    from edge.inference.openvino import Request, compile_options, ov

    core, options = ov.Core(), compile_options(threads=1)
    layout = Layout(min(machine.usable_cores(), _MOST_COPIES), threads=1)
    copies = [
        Request(core.compile_model(core.read_model(graph), "CPU", options))
        for _ in range(layout.streams)
    ]
    run = Backend(Candidate("openvino", Graph.model_construct(precision=None), layout), copies).run
    # The bindings set themselves up on first use, and two threads doing so at once deadlock.
    run(np.zeros(1, np.uint8))
    return run
