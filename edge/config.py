"""The configuration: its top-level tables, checked against each other."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from edge.bundle import BUILT_IN
from edge.config_files import merge, read_layers
from edge.delivery.settings import AlarmSettings, MqttSettings
from edge.errors import InputError
from edge.inference.settings import InferenceSettings
from edge.mistakes import describe_mistakes
from edge.names import spelled_as
from edge.ops.models import ModelName
from edge.ops.web.settings import WebSettings
from edge.pir.settings import PirSettings
from edge.rules.settings import RuleSettings
from edge.settings import ConfigPath, Name, Settings, beside_config
from edge.vision.address import Address, parse_address

DEFAULT_CONFIG = Path("/etc/edgewatch/edgewatch.toml")
DEFAULT_STATE_DIR = Path("/var/lib/edgewatch")


class CameraSettings(RuleSettings):
    source: str = Field(
        max_length=4096, description="a URL, device, camera number, pipeline or video file"
    )
    model: ModelName | None = Field(
        default=None, description="a bundle's folder, or a model's name"
    )
    room: Name | None = Field(default=None, description="the room that the camera watches")
    enabled: bool = Field(
        default=True, description="false turns off a camera that a template gives"
    )
    rotate: Literal[0, 90, 180, 270] = Field(default=0, description="degrees to turn clockwise")
    size: str | None = Field(
        default=None,
        pattern=r"^[1-9]\d{1,3}x[1-9]\d{1,3}$",
        description='the picture to ask a local camera for, as in "1280x720"',
    )
    max_fps: float = Field(
        default=30, ge=1, le=240, description="the most frames to infer in a second"
    )
    motion_gate: bool = Field(default=True, description="infer once a second while nothing moves")

    @field_validator("source", mode="before")
    @classmethod
    def _camera_number(cls, source: Any) -> Any:
        return str(source) if type(source) is int else source

    @field_validator("source")
    @classmethod
    def _known_source(cls, source: str, info: ValidationInfo) -> str:
        try:
            address = parse_address(source)
        except InputError as error:
            raise ValueError(error) from error
        return source if address.live else str(beside_config(Path(address.location), info))

    @model_validator(mode="after")
    def _every_rule_has_a_model(self) -> "CameraSettings":
        if self.model is None and (lacking := set(self.rules) - set(BUILT_IN)):
            raise ValueError(f"expected a `model`: {min(lacking)} has no built-in one")
        return self

    @property
    def models(self) -> list[str]:
        """Without a `model`, each rule uses the built-in of its name."""
        return [self.model] if self.model else list(dict.fromkeys(self.rules))

    @property
    def address(self) -> Address:
        width, _, height = (self.size or "").partition("x")
        return parse_address(self.source, size=(int(width), int(height)) if self.size else None)


class EvidenceSettings(Settings):
    snapshots: bool = Field(default=False, description="keep a picture of each camera alarm")
    clips: bool = Field(default=False, description="keep a short video around each camera alarm")
    blur_people: bool = Field(
        default=False, description="make people unrecognisable in what is kept"
    )
    before_s: float = Field(
        default=5, ge=0, le=30, description="seconds of a clip before the alarm"
    )
    after_s: float = Field(default=5, ge=0, le=30, description="seconds of a clip after the alarm")
    max_mb: float = Field(
        default=200, gt=0, description="megabytes to keep; the oldest files go first"
    )


class Config(Settings):
    device: Name = Field(description="this box's name, unique on its broker")
    room: Name | None = Field(default=None, description="the room of sensors that name none")
    state_dir: ConfigPath = Field(
        default=DEFAULT_STATE_DIR, description="the folder for the outbox and installed models"
    )
    mqtt: MqttSettings = Field(description="a table with the broker's url")
    alarms: AlarmSettings = Field(default_factory=AlarmSettings)
    inference: InferenceSettings = Field(default_factory=InferenceSettings)
    evidence: EvidenceSettings = Field(default_factory=EvidenceSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    cameras: dict[Name, CameraSettings] = Field(
        default={}, max_length=64, description="a [cameras.NAME] table for each camera"
    )
    pir: PirSettings | None = None

    @field_validator("cameras")
    @classmethod
    def _only_enabled(cls, cameras: dict[str, CameraSettings]) -> dict[str, CameraSettings]:
        return {name: camera for name, camera in cameras.items() if camera.enabled}

    @property
    def default_room(self) -> str:
        return self.room or self.device

    @property
    def cache_dir(self) -> Path:
        return self.state_dir / "cache"

    def room_of(self, camera: str) -> str:
        return self.cameras[camera].room or self.default_room

    def backend_options(self, model: str) -> dict[str, Any]:
        """For `open_backend`. Each camera keeps at most one stream busy."""
        cameras = sum(model in camera.models for camera in self.cameras.values())
        limits = [limit for limit in (cameras, self.inference.streams) if limit]
        return {
            "precision": self.inference.precision,
            "cache_dir": self.cache_dir,
            "streams": min(limits, default=None),
        }


def load_config(path: Path | str) -> Config:
    path = Path(path)
    layers = read_layers(path)
    try:
        config = Config.model_validate(merge(layers), context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise InputError(describe_mistakes(Config, error, layers)) from None
    return _with_rooms_spelled_once(config)


def _with_rooms_spelled_once(config: Config) -> Config:
    """Rooms whose names look the same are one room, spelled as it first was."""
    rooms = [config.default_room]

    def respelled(table: Any) -> Any:
        if table.room is None:
            return table
        rooms.append(spelled_as(table.room, rooms))
        return table.model_copy(update={"room": rooms[-1]})

    cameras = {name: respelled(camera) for name, camera in config.cameras.items()}
    if pir := config.pir and respelled(config.pir):
        nodes = {name: respelled(node) for name, node in pir.nodes.items()}
        pir = pir.model_copy(update={"nodes": nodes})
    return config.model_copy(update={"cameras": cameras, "pir": pir})


def configured_state_dir(path: Path) -> Path:
    """`state_dir` as written, for a machine that lacks the files which the other keys name."""
    return Path(str(merge(read_layers(path)).get("state_dir", DEFAULT_STATE_DIR)))
