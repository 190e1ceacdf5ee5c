"""Runs a slow or crash-prone job in a process of its own, which never outlives this one."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from edge.errors import EdgewatchError
from edge.inference.backend import BackendError
from edge.logs import configure_logging

_REFUSED = 3


def run_child(module: str, *arguments: str) -> bytes:
    """What the job in `module`, which ends with a call of `serve`, returns for `arguments`."""
    verbose = logging.getLogger("edge").isEnabledFor(logging.DEBUG)
    with os.fdopen(os.memfd_create("result"), "rb") as result:  # The disk may be full.
        command = [
            sys.executable,
            "-m",
            module,
            str(result.fileno()),
            str(int(verbose)),
            *arguments,
        ]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=2,  # Whatever a library prints must stay out of `--json`.
            pass_fds=[result.fileno()],
            cwd=Path(__file__).parents[2],  # `-m` imports from here, not from the user's folder.
        ) as child:
            status = child.wait()
        result.seek(0)
        answer = result.read()
    if status == _REFUSED:
        raise BackendError(answer.decode())
    if status:
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        raise BackendError(f"{module} ended early ({how}){hint}")
    return answer


def serve(job: Callable[..., bytes]) -> None:
    descriptor, verbose, *arguments = sys.argv[1:]
    configure_logging(verbose=verbose == "1")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with os.fdopen(int(descriptor), "wb") as result:
        try:
            result.write(job(*arguments))
        except EdgewatchError as error:
            result.write(str(error).encode())
            sys.exit(_REFUSED)


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes, however it died.
    os._exit(1)
