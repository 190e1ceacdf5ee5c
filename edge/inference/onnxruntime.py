"""onnxruntime on the CPU: always installed, and what everything else falls back to."""

from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from edge.inference.backend import Layout, Stream


class _Session:
    def __init__(self, session: ort.InferenceSession) -> None:
        self._session = session
        self._input = session.get_inputs()[0].name
        # Later runs use one block, planned from the first, whose many small ones can then go.
        self._first_run: ort.RunOptions | None = ort.RunOptions()
        self._first_run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def run(self, tensor: np.ndarray) -> list[np.ndarray]:
        options, self._first_run = self._first_run, None
        return self._session.run(None, {self._input: tensor}, options)

    def close(self) -> None:
        del self._session


def load(graph: Path, layout: Layout, cache_dir: Path) -> list[Stream]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = layout.threads
    options.log_severity_level = 3
    # A spinning thread takes its core from video decoding, and heats the board while idle.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    open_session = partial(ort.InferenceSession, graph, options, ["CPUExecutionProvider"])
    # Streams can share a session, and so its weights, unless each needs a thread pool.
    shared = open_session() if layout.threads == 1 else None
    return [_Session(shared or open_session()) for _ in range(layout.streams)]
