"""The `[mqtt]` and `[alarms]` tables."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from edge.settings import ConfigPath, Settings

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883}
_HOST = re.compile(r"[\w.:%-]+")


class Broker(NamedTuple):
    """What a broker's URL says."""

    host: str
    port: int
    tls: bool
    username: str
    password: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_broker(url: str) -> Broker:
    scheme, _, rest = url.strip().partition("://")
    scheme = scheme.lower()
    # The login is cut off first: people leave `@`, `#` and `/` in a password unescaped.
    login, _, address = rest.rpartition("@")
    username, _, password = login.partition(":")
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        host = ""
    if scheme not in _DEFAULT_PORTS or not _HOST.fullmatch(host) or parts.path.strip("/"):
        raise ValueError("expected mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS")
    port = port or _DEFAULT_PORTS[scheme]
    return Broker(host, port, scheme == "mqtts", unquote(username), unquote(password))


def _readable(path: Path) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    return path


ReadableFile = Annotated[ConfigPath, AfterValidator(_readable)]


class MqttSettings(Settings):
    url: str = Field(repr=False, description="mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS")
    username: str | None = Field(default=None, description="The login, unless the URL holds it")
    password: SecretStr | None = Field(default=None, description="Its password")
    password_file: ReadableFile | None = Field(
        default=None, description="A file that holds the password"
    )
    ca_file: ReadableFile | None = Field(
        default=None,
        description="The authority that signed the broker's certificate, if not a public one",
    )
    cert_file: ReadableFile | None = Field(default=None, description="This box's certificate (PEM)")
    key_file: ReadableFile | None = Field(
        default=None, description="Its key, unless cert_file holds it"
    )
    protocol: Literal["auto", "5", "3.1.1"] = Field(
        default="auto", description="The MQTT version; auto tries 5, then 3.1.1"
    )
    keepalive_s: int = Field(
        default=10,
        ge=2,
        le=600,
        description="Seconds of silence after which a connection counts as dead",
    )
    health_s: float = Field(
        default=10, ge=0.5, le=600, description="Seconds between health messages"
    )
    outbox_events: int = Field(
        default=120_000,
        ge=100,
        le=1_000_000,
        description="The most events kept for an absent broker",
    )
    home_assistant: bool = Field(default=True, description="Announce this box to Home Assistant")
    discovery_prefix: str = Field(
        default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$", description="Its discovery prefix"
    )

    @property
    def broker(self) -> Broker:
        return parse_broker(self.url)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parse_broker(url)
        return url

    @field_validator("protocol", mode="before")
    @classmethod
    def _allow_unquoted_five(cls, protocol: object) -> object:
        return "5" if protocol == 5 else protocol

    @model_validator(mode="after")
    def _check_secrets(self) -> "MqttSettings":
        passwords = [p for p in (self.broker.password, self.password, self.password_file) if p]
        if len(passwords) > 1:
            raise ValueError("give the password once: in url, password or password_file")
        if passwords and not (self.username or self.broker.username):
            raise ValueError("a password needs a username")
        if (self.ca_file or self.cert_file) and not self.broker.tls:
            raise ValueError("ca_file and cert_file need a url that starts with mqtts://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self


class AlarmSettings(Settings):
    repeat_s: float = Field(
        default=30,
        ge=0.1,
        le=3600,
        description="Seconds between repeats of an unacknowledged fall or down",
    )
    escalate_s: float = Field(
        default=120,
        ge=0.1,
        le=86_400,
        description="Unacknowledged seconds for each level of escalation",
    )
    remind_s: float = Field(
        default=1800,
        ge=0.1,
        le=86_400,
        description="Seconds between repeats of other warnings and faults",
    )
    fusion_s: float = Field(
        default=20,
        ge=0,
        le=300,
        description="Falls that two sensors report this close together are one",
    )
    max_pause_minutes: float = Field(
        default=60, ge=0, le=1440, description="The longest pause; 0 forbids pauses"
    )
