"""The `[pir]` table."""

import re
from typing import Literal

from pydantic import Field, model_validator

from edge.ops.models import ModelName
from edge.settings import ConfigPath, Name, Settings

ProtocolName = Literal["ascii", "xbee", "znp"]


class NodeSettings(Settings):
    address: Name = Field(description="the radio's address in hex, or the id in its ASCII lines")
    room: Name | None = Field(default=None, description="the room it watches; default: [pir] room")


class WatchSettings(Settings):
    """How samples become findings, wherever they come from."""

    room: Name | None = Field(default=None, description="the room of nodes that name none")
    rate_hz: float | None = Field(
        default=None,
        ge=1,
        le=1000,
        description="sample rate of nodes that state none; default: measured",
    )
    min_swing: float = Field(
        default=0.1,
        ge=0.01,
        le=1,
        description="the smallest movement, as a share of the resting level",
    )
    presence_hold_s: float = Field(
        default=30, ge=1, le=86400, description="stillness after which presence ends"
    )
    silence_s: float = Field(
        default=10, ge=1, le=3600, description="time without samples after which a node is a fault"
    )
    activity_confidence: float = Field(
        default=0.8, gt=0, lt=1, description="the score from which an activity is reported"
    )
    fall_confidence: float = Field(
        default=0.65, gt=0, lt=1, description="the mean score over five windows that raises a fall"
    )


class PirSettings(WatchSettings):
    port: ConfigPath = Field(description="the serial device, best under /dev/serial/by-id")
    protocol: ProtocolName = Field(default="ascii", description="what the coordinator speaks")
    baud: int = Field(default=115200, ge=1200, le=4_000_000, description="the serial line's speed")
    model: ModelName = Field(default="pir", description="an activity bundle's name or folder")
    permit_join_s: int = Field(
        default=0,
        ge=0,
        le=254,
        description="znp: how long new nodes may join after the network starts",
    )
    nodes: dict[Name, NodeSettings] = Field(
        default={}, max_length=256, description="one table per node, where there are several"
    )

    def address_of(self, name: str) -> str:
        """A node's address as the protocol's decoder spells it."""
        address = self.nodes[name].address
        if self.protocol == "ascii":
            return address.strip().upper()
        return re.sub(r"^0X|[\s:-]", "", address.strip().upper())

    @model_validator(mode="after")
    def _check_addresses(self) -> "PirSettings":
        pattern, expected = (
            (r"[A-Z0-9_-]{1,16}", "1 to 16 letters, digits, '_' or '-'")
            if self.protocol == "ascii"
            else (r"[0-9A-F]{4}|[0-9A-F]{16}", "4 or 16 hexadecimal digits")
        )
        owners: dict[str, str] = {}
        for name in self.nodes:
            address = self.address_of(name)
            if not re.fullmatch(pattern, address):
                raise ValueError(f"nodes.{name}.address: expected {expected}, got {address!r}")
            if owners.setdefault(address, name) != name:
                raise ValueError(f"nodes {owners[address]} and {name} have the same address")
        return self
