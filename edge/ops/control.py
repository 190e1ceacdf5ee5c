"""The Unix socket behind `edgewatch status` and `ack`: one JSON request, one JSON answer."""

import errno
import hashlib
import json
import logging
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edge.delivery.payloads import encode, plain
from edge.errors import EdgewatchError
from edge.paths import pinned

log = logging.getLogger(__name__)

FILE_NAME = "control.sock"
MAX_REQUEST_BYTES = 65_536
TIMEOUT_S = 20.0


class NotRunningError(EdgewatchError):
    """No service listens in this state folder."""


class ControlServer:
    """Answers root and the service's own user. `{"command": "health"}` gets the health."""

    def __init__(
        self, state_dir: Path, health: Callable[[], dict], command: Callable[[dict, str], dict]
    ) -> None:
        self._state_dir = state_dir
        self._health = health
        self._command = command
        self._listener = socket.socket(socket.AF_UNIX)

    def start(self) -> None:
        try:
            self._bind()
        except OSError as error:
            log.error("`edgewatch status` and `ack` will not work: %s", error)
            return
        self._listener.listen()
        threading.Thread(target=self._accept, name="control", daemon=True).start()

    def stop(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
            (self._state_dir / FILE_NAME).unlink()
        self._listener.close()

    def _bind(self) -> None:
        os.fchmod(self._listener.fileno(), 0o600)  # the file is born with this mode
        try:
            self._state_dir.mkdir(parents=True, exist_ok=True)
            (self._state_dir / FILE_NAME).unlink(missing_ok=True)
            with _file_address(self._state_dir) as address:
                self._listener.bind(address)
        except OSError:
            self._listener.bind(_diskless_address(self._state_dir))

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError as error:
                if error.errno in (errno.EINVAL, errno.EBADF):  # stopped
                    return
                time.sleep(1)
                continue
            if _peer_uid(connection) in (0, os.geteuid()):
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
            else:
                connection.close()

    def _serve(self, connection: socket.socket) -> None:
        connection.settimeout(TIMEOUT_S)
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            connection.sendall(encode(plain(self._answer(stream.readline(MAX_REQUEST_BYTES)))))

    def _answer(self, line: bytes) -> dict:
        try:
            request = json.loads(line)
            if request.get("command") == "health":
                return self._health()
            return self._command(request, "local")
        except Exception as error:
            log.warning("a control request failed: %r", error)
            return {"ok": False, "error": str(error)}


def ask(state_dir: Path, request: dict[str, Any]) -> dict[str, Any]:
    """The running service's answer."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(TIMEOUT_S)
            _connect(connection, state_dir)
            connection.sendall(encode(request) + b"\n")
            with connection.makefile("rb") as stream:
                return json.load(stream)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        raise NotRunningError(
            f"edgewatch is not running in {state_dir}; see `systemctl status edgewatch`"
        ) from None
    except PermissionError:
        raise EdgewatchError(f"the service in {state_dir} is another user's: use sudo") from None
    except (OSError, ValueError) as error:
        raise EdgewatchError(f"the service in {state_dir} did not answer: {error}") from error


def _connect(connection: socket.socket, state_dir: Path) -> None:
    try:
        with _file_address(state_dir) as address:
            connection.connect(address)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        connection.connect(_diskless_address(state_dir))
        # Anyone may take such an address, so the listener must be who the folder says.
        uid = _peer_uid(connection)
        if uid not in (0, os.geteuid()) and uid != state_dir.stat().st_uid:
            raise ConnectionRefusedError from None
        if os.geteuid() not in (0, uid):
            raise PermissionError from None


@contextmanager
def _file_address(state_dir: Path) -> Iterator[str]:
    """A socket's address holds 107 bytes, so the folder is named by a descriptor."""
    with pinned(state_dir) as folder:
        yield str(folder / FILE_NAME)


def _diskless_address(state_dir: Path) -> str:
    """For a full or read-only disk, which is when `status` is needed most."""
    return f"\0edgewatch-{hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()}"


def _peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("iII", credentials)[1]
