"""A coordinator on a pseudo-terminal, which sends samples in any protocol that edgewatch reads."""

import contextlib
import os
import random
import select
import struct
import threading
import time
import tty
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from edge.pir.protocols import xbee, znp
from edge.pir.protocols.lines import encode_line
from edge.pir.protocols.packets import BATCH_SAMPLES, Sample, encode_batch
from edge.pir.protocols.znp import Command
from edge.pir.windows import RATE_HZ

BATCH_S = BATCH_SAMPLES / RATE_HZ
LONE_ADDRESS = "0013A20040A0967E"


def encode(wire: str, samples: list[Sample], counter: int, address: str = "") -> bytes:
    """What the coordinator writes when a node has sent it one batch."""
    if wire == "ascii":
        return b"".join(encode_line(s, address, counter + i) for i, s in enumerate(samples))
    long = bytes.fromhex(address or LONE_ADDRESS).rjust(8, b"\0")
    sender = long + long[-2:] + b"\x01"
    if wire == "xbee-io":
        step = RATE_HZ // xbee.ZIGBEE_IO_RATE_HZ
        return b"".join(
            xbee.encode_frame(
                b"\x92" + sender + struct.pack(f">BHB{len(s)}H", 1, 0, 2 ** len(s) - 1, *s)
            )
            for s in samples[-counter % step :: step]
        )
    payload = encode_batch(samples, counter)
    if wire == "znp":
        short = int.from_bytes(long[-2:], "big")
        header = struct.pack("<2xHH2B8xB", znp.CLUSTER, short, 1, znp.ENDPOINT, len(payload))
        return znp.encode_frame(Command.INCOMING, header + payload + bytes(3))
    return xbee.encode_frame(b"\x90" + sender + payload, escaped=wire == "xbee-escaped")


def transmissions(
    wire: str, signals: Mapping[str, np.ndarray], loss: float = 0, seed: int = 0
) -> Iterator[bytes]:
    """The bytes of each 0.15 s, for signals by address, with a share of the batches lost."""
    rng = random.Random(seed)
    for first in range(0, min(signal.shape[1] for signal in signals.values()), BATCH_SAMPLES):
        yield b"".join(
            encode(wire, signal[:, first : first + BATCH_SAMPLES].T.tolist(), first, address)
            for address, signal in signals.items()
            if rng.random() >= loss
        )


class ZnpStick:
    """Answers the host's start-up, and like the real thing is silent until that is done."""

    def __init__(self, has_bdb: bool = True) -> None:
        self.registered = False
        self._frames = znp.ZnpFrames(Counter())
        self._capabilities = 0x0179 | znp.HAS_BDB * has_bdb
        self._start = Command.START_COMMISSIONING if has_bdb else Command.START_NETWORK

    def answer(self, data: bytes) -> bytes:
        return b"".join(
            self._reply(int.from_bytes(f[:2], "big")) for f in self._frames.frames(data)
        )

    def _reply(self, command: int) -> bytes:
        if command == Command.RESET:
            self.registered = False
            return znp.encode_frame(Command.RESET_DONE, bytes(6))
        if command == Command.PING:
            return znp.encode_frame(command + znp.REPLY, struct.pack("<H", self._capabilities))
        self.registered |= command == Command.REGISTER
        started = znp.encode_frame(Command.STATE_CHANGED, znp.COORDINATOR_STATE)
        return znp.encode_frame(command + znp.REPLY, b"\0") + started * (command == self._start)


class SimulatedPort:
    """A serial device at `path`. With `link`, a stable name points at it, as udev's names do."""

    def __init__(self, wire: str = "ascii", link: Path | None = None) -> None:
        self._wire, self._link = wire, link
        if link and link.is_symlink() and not link.exists():  # left by one that was killed
            link.unlink()
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.path = link or Path(os.ttyname(self._slave))
        if link:
            link.symlink_to(os.ttyname(self._slave))
        self._stick = ZnpStick() if wire == "znp" else None
        self._closing = threading.Event()
        self._player: threading.Thread | None = None

    def __enter__(self) -> "SimulatedPort":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes, patience_s: float = 0.1) -> None:
        """Bytes that nobody reads in time are dropped, as on a wire."""
        while data and select.select([], [self._master], [], patience_s)[1]:
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(self._master, data) :]

    def play(
        self, signals: np.ndarray | Mapping[str, np.ndarray], speed: float = 1, loss: float = 0
    ) -> None:
        """Send counts [sensors, n], or several nodes' by address, at `speed` times real time."""
        by_address = {"": signals} if isinstance(signals, np.ndarray) else signals
        due = time.monotonic()
        for data in transmissions(self._wire, by_address, loss):
            due += BATCH_S / speed
            if self._closing.wait(max(due - time.monotonic(), 0)):
                return
            if self._stick:
                with contextlib.suppress(BlockingIOError):
                    self.write(self._stick.answer(os.read(self._master, 4096)))
            if not self._stick or self._stick.registered:
                self.write(data)

    def play_in_background(
        self, signals: np.ndarray | Mapping[str, np.ndarray], speed: float = 1, loss: float = 0
    ) -> threading.Thread:
        self._player = threading.Thread(target=self.play, args=(signals, speed, loss), daemon=True)
        self._player.start()
        return self._player

    def close(self) -> None:
        """Unplug the device."""
        if self._closing.is_set():
            return
        self._closing.set()
        if self._player:
            self._player.join()
        if self._link:
            self._link.unlink(missing_ok=True)
        os.close(self._master)
        os.close(self._slave)
