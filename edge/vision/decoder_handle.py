"""The parent's end of one `capture_process`."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge.vision import capture_process
from edge.vision.decoder_log import ENVIRONMENT, DecoderLog

_LOG_BYTES = 1 << 18
_CHILD_ENVIRONMENT = ENVIRONMENT | {
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "PYTHONSAFEPATH": "1",
}


@dataclass
class DecoderHandle:
    process: subprocess.Popen[bytes]
    channel: int
    memory: int

    def receive(self, log: DecoderLog, timeout: float) -> tuple | None:
        """The next message, with `log` brought up to it. The log is too chatty to wake for."""
        assert self.process.stdout and self.process.stderr
        message, pipes = None, select.poll()
        pipes.register(self.channel, select.POLLIN)
        if pipes.poll(1000 * timeout):
            try:
                message = capture_process.receive(self.channel)
            except ConnectionResetError:  # it left an answer unread; its last words come next
                pass
            except EOFError:
                message = ("crashed",)
        if output := self.process.stdout.read(_LOG_BYTES):
            log.read(output, time.monotonic())
        if errors := self.process.stderr.read(_LOG_BYTES):
            log.read_errors(errors)
        return message

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # its last message may still wait
            capture_process.send(self.channel, message)

    def picture(self, shape: tuple[int, ...]) -> np.ndarray:
        image = np.empty(shape, np.uint8)
        os.preadv(self.memory, [image.data], 0)
        return image

    def kill(self) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


@contextlib.contextmanager
def spawn_decoder() -> Iterator[DecoderHandle]:
    with contextlib.ExitStack() as cleanup:
        ours, theirs = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
        memory = os.memfd_create("frame")
        cleanup.callback(os.close, memory)
        handles = (theirs.fileno(), memory)
        process = subprocess.Popen(
            [sys.executable, "-m", capture_process.__name__, *map(str, handles)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pipesize=_LOG_BYTES,
            pass_fds=handles,
            env=os.environ | _CHILD_ENVIRONMENT,
            start_new_session=True,
        )
        decoder = DecoderHandle(cleanup.enter_context(process), ours.fileno(), memory)
        cleanup.callback(decoder.kill)
        theirs.close()
        for pipe in filter(None, (process.stdout, process.stderr)):
            os.set_blocking(pipe.fileno(), False)
        yield decoder
