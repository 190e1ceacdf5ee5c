"""OpenVINO on the CPU. Import it from here, as `ov`, and its telemetry never starts."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge.bundle import describe_file
from edge.inference import machine
from edge.inference.backend import Layout, Stream
from edge.inference.cache import CacheEntry

# `import openvino` also imports its model converter if it can, which reports the import to
# Google Analytics and writes an id under ~/intel. We have no use for the converter.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
import openvino as ov  # noqa: E402


class Request:
    def __init__(self, model: ov.CompiledModel) -> None:
        self._request = model.create_infer_request()
        self._input = self._request.get_input_tensor().data
        self._outputs = [tensor.data for tensor in self._request.output_tensors]

    def run(self, tensor: np.ndarray) -> list[np.ndarray]:
        self._input[...] = tensor
        self._request.infer(share_outputs=True)
        return self._outputs

    def close(self) -> None:
        del self._request


def compile_options(threads: int) -> dict[str, object]:
    return {
        # One model with several streams would tie them to the calling threads, and two of ours
        # would often take turns on the same one. Compiling it also gives wrong outputs now and
        # then. So each stream is a model of its own.
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # The cores are shared with video decoding.
        # The default is bfloat16 or float16 where the CPU has it; the gate measured neither.
        "INFERENCE_PRECISION_HINT": "f32",
        # These fused kernels make our graphs no faster, and take 6 MB for each stream.
        "SNIPPETS_MODE": "DISABLE",
    }


def load(graph: Path, layout: Layout, cache_dir: Path) -> list[Stream]:
    core, options = ov.Core(), compile_options(layout.threads)

    def copies(compiled: bytes, count: int) -> list[Stream]:
        return [Request(core.import_model(compiled, "CPU", options)) for _ in range(count)]

    # A compiled model loads in a third of the time. OpenVINO's own cache has no checksum.
    key = describe_file(graph).sha256, ov.__version__, machine.cpu_name(), machine.cpu_features()
    entry = CacheEntry(cache_dir, "openvino", *key, compile_options(threads=0))
    if cached := entry.read():
        with suppress(RuntimeError):
            return copies(cached, layout.streams)
    model = core.compile_model(core.read_model(graph), "CPU", options)
    entry.write(compiled := model.export_model().getvalue())
    return [Request(model), *copies(compiled, layout.streams - 1)]
