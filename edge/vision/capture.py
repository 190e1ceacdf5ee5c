"""Keeps one camera open, in a child process that can be killed wherever it hangs or crashes."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from edge.errors import InputError
from edge.logs import redact
from edge.ops.heartbeat import Heartbeat
from edge.vision.address import Address
from edge.vision.damage import DamageCheck
from edge.vision.decoder_handle import DecoderHandle, spawn_decoder
from edge.vision.decoder_log import DecoderLog
from edge.vision.frame import Frame, rotated
from edge.vision.freeze import FROZEN_AFTER_S

log = logging.getLogger(__name__)

OPEN_LIMIT_S = 20.0
SILENCE_LIMIT_S = 6.0
STEADY_AFTER_S = 10.0
RETRY_DELAYS_S = (0.5, 1.0, 2.0, 4.0)
_POLL_S = 0.5


class Glimpse(NamedTuple):
    """A picture as the camera sent it, before anyone pays for a copy at full size."""

    time: float
    shape: tuple[int, ...]
    thumbnail: np.ndarray
    key_frame: np.ndarray | None  # its thumbnail, if one has come since the last glimpse
    fetch: Callable[[], Frame]  # valid until `on_glimpse` returns


class Capture:
    """Calls `on_glimpse` with each fresh picture, and reopens the source whenever it fails.

    A file plays once, at its own rate.
    """

    def __init__(
        self, name: str, address: Address, on_glimpse: Callable[[Glimpse], None], rotate: int = 0
    ) -> None:
        self.address = address
        self.interval = 0.0  # the seconds wanted between pictures
        self.problem = ""  # why the last attempt failed
        self.ended = False
        self.decoded = 0
        self.log, self.damage = DecoderLog(), DamageCheck()
        self.heartbeat = Heartbeat(f"camera {name}")
        self.on_glimpse, self.rotate = on_glimpse, rotate
        self._name = name
        self._thread = threading.Thread(target=self._run, name=self.heartbeat.name, daemon=True)
        self._playing, self._stopping = threading.Event(), threading.Event()
        self._decoder: DecoderHandle | None = None
        self._brief_connections = 0  # in a row
        self._restarted_from: tuple[int, ...] | None = None  # the shape before the last restart
        self._restarted_early = False  # whether that was by the first key frame after connecting

    @property
    def unsteady(self) -> bool:
        """Whether it keeps dropping out, though maybe never for long."""
        return self._brief_connections >= 2 and self._newly_connected

    @property
    def _newly_connected(self) -> bool:
        return time.monotonic() - self.log.playing_since < STEADY_AFTER_S

    def start(self, *, paused: bool = False) -> None:
        """If `paused`, a file waits for `play`. One that has been started just runs on."""
        if not paused:
            self.play()
        if self._thread.ident is None:
            self._thread.start()

    def play(self) -> None:
        self._playing.set()

    def stop(self) -> None:
        self._stopping.set()
        if decoder := self._decoder:
            decoder.kill()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set() and not self.ended:
            decoded_before = self.decoded
            try:
                with spawn_decoder() as self._decoder:
                    self._read(self._decoder)
            except Exception as error:  # whatever went wrong, the camera must be tried again
                self._note_failure(error)
                played = self.decoded > decoded_before
                if played:
                    brief = self._newly_connected
                    self._brief_connections = self._brief_connections + 1 if brief else 0
                failures = 0 if played else min(failures + 1, len(RETRY_DELAYS_S) - 1)
                # Playing a damaged file again would raise its alarms again.
                self.ended = played and not self.address.live
                self.heartbeat.beat()
                self._stopping.wait(RETRY_DELAYS_S[failures])

    def _note_failure(self, error: Exception) -> None:
        problem = redact(f"{error} ({self.log.complaint})" if self.log.complaint else str(error))
        if problem != self.problem and not self._stopping.is_set():
            log.warning("camera %s: %s", self._name, problem)
        self.problem = problem

    def _read(self, decoder: DecoderHandle) -> None:
        self.log, first_index = DecoderLog(), self.decoded
        while not (self.address.live or self._playing.wait(_POLL_S) or self._stopping.is_set()):
            self.heartbeat.beat()
        decoder.send(self.address)
        limit = OPEN_LIMIT_S
        while news := self._next_picture(decoder, limit):
            shape, thumbnail, key_frame, taken, index = news
            self.decoded, self.problem, self.log.complaint = first_index + index + 1, "", ""
            self._check_format(shape)
            mishaps = self.log.take_mishaps()
            if index:  # joining a stream between key frames draws complaints too
                self.damage.see(taken, thumbnail, key_frame is not None, mishaps)
            fetch = partial(self._fetch, decoder, shape, taken)
            self.on_glimpse(Glimpse(taken, shape, thumbnail, key_frame, fetch))
            decoder.send(self.interval)
            limit = SILENCE_LIMIT_S if self.address.live else OPEN_LIMIT_S
        self.ended = True

    def _next_picture(self, decoder: DecoderHandle, limit: float) -> list | None:
        """None at the end of a file."""
        deadline = time.monotonic() + limit
        while time.monotonic() < deadline and not self._stopping.is_set():
            self.heartbeat.beat()
            match decoder.receive(self.log, _POLL_S):
                case ("frame", *news):
                    return news
                case ("ended",):
                    return None
                case ("failed", reason):
                    raise InputError(reason)
                case ("crashed",):
                    raise InputError(f"the decoder of {self.address} crashed")
        raise InputError(f"{self.address} sent no picture for {limit:.0f} s")

    def _check_format(self, shape: tuple[int, ...]) -> None:
        """Only a new connection can show a stream's new size."""
        if self.log.resized:
            self._restarted_from = shape
            raise InputError(f"{self.address} changed its picture size")
        if self.log.restarted_at is None or not self.address.live:
            return
        # A camera may restart the decoder at every key frame, or early in every connection, and
        # change nothing. Either habit may cost us one reconnection, and no more.
        early = self.log.restarted_at - self.log.playing_since < FROZEN_AFTER_S
        may_recur = time.monotonic() - self.log.restarted_at < FROZEN_AFTER_S
        if shape == self._restarted_from and (may_recur or (early and self._restarted_early)):
            return
        self._restarted_from, self._restarted_early = shape, early
        raise InputError(f"{self.address} changed its picture format")

    def _fetch(self, decoder: DecoderHandle, shape: tuple[int, ...], taken: float) -> Frame:
        return Frame(rotated(decoder.picture(shape), self.rotate), taken, self.decoded - 1)
