"""The serial port and its decoder. The port is reopened for as long as it is missing."""

import errno
import math
import os
import termios
from collections import Counter
from contextlib import suppress

import serial

from edge.ops.devices import find_serial_ports
from edge.pir.protocols.lines import LineDecoder
from edge.pir.protocols.packets import Decoder, Packet
from edge.pir.protocols.xbee import XBeeDecoder
from edge.pir.protocols.znp import ZnpDecoder
from edge.pir.settings import PirSettings, ProtocolName

POLL_S = 0.05
RETRY_S = 0.5
REOPEN_AFTER_S = 300  # a hung adapter gives neither bytes nor an error
MAX_READ = 1 << 16


def decoder_for(protocol: ProtocolName, counts: Counter[str], permit_join_s: int = 0) -> Decoder:
    if protocol == "znp":
        return ZnpDecoder(counts, permit_join_s)
    return XBeeDecoder(counts) if protocol == "xbee" else LineDecoder(counts)


class Link:
    def __init__(self, settings: PirSettings) -> None:
        self.problem: str | None = None
        self.counts = Counter(dict.fromkeys(("bytes", "damaged", "coordinator_resets", "opens"), 0))
        self._settings = settings
        self._port: serial.Serial | None = None
        self._decoder = decoder_for(settings.protocol, self.counts)
        self._retry_at = self._last_byte = self._last_packet = -math.inf

    @property
    def hint(self) -> str:
        """What may explain a lack of samples while the port is open."""
        if self._last_byte > self._last_packet + 2:
            return self._decoder.problem or (
                f"the bytes hold no {self._settings.protocol} samples; check protocol and baud"
            )
        return self._decoder.problem or ""

    def poll(self, now: float) -> list[Packet]:
        """The packets that have arrived. Does not wait."""
        if self._port is None and now < self._retry_at:
            return []
        try:
            port = self._port or self._open(now)
            if requests := self._decoder.requests(now):
                port.write(requests)
            data = b""
            while len(data) < MAX_READ and (chunk := port.read(MAX_READ)):
                data += chunk
        except (OSError, termios.error, ValueError) as error:
            self.close()  # at once, or the device comes back under another name
            self.problem, self._retry_at = self._explain(error), now + RETRY_S
            return []
        self.problem = None
        return self._decode(data, now)

    def close(self) -> None:
        port, self._port = self._port, None
        if port:
            with suppress(OSError):  # a device that has gone may fail even this
                port.close()

    def _open(self, now: float) -> serial.Serial:
        self._port = serial.Serial(
            str(self._settings.port),
            self._settings.baud,
            timeout=0,
            write_timeout=0.2,
            exclusive=True,
        )
        # Only the first start admits new nodes; a replug must not open the network.
        permit_join_s = 0 if self.counts["opens"] else self._settings.permit_join_s
        self._decoder = decoder_for(self._settings.protocol, self.counts, permit_join_s)
        self.counts["opens"] += 1
        self._last_byte = self._last_packet = now
        return self._port

    def _decode(self, data: bytes, now: float) -> list[Packet]:
        if not data:
            if now > self._last_byte + REOPEN_AFTER_S:
                self.close()
            return []
        self.counts["bytes"] += len(data)
        self._last_byte = now
        if packets := self._decoder.feed(data):
            self._last_packet = now
        return packets

    def _explain(self, error: Exception) -> str:
        path = self._settings.port
        if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises where access is denied
            others = ", ".join(find_serial_ports()) or "none"
            return f"{path} is missing or unplugged (serial ports present: {others})"
        if not os.access(path, os.R_OK | os.W_OK):
            return f"no permission to open {path}: the user must be in the group dialout"
        if getattr(error, "errno", None) in (errno.EAGAIN, errno.EBUSY):
            return f"{path} is in use by another program"
        return f"{path} failed: {error}"
