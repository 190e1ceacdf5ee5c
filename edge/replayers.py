"""What `replay` does with each kind of file, given its command line and any configuration."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from edge.config import CameraSettings, Config
from edge.errors import InputError
from edge.findings import Origin
from edge.logs import redact
from edge.mistakes import first_problem
from edge.names import RULE_NAMES, spelled_as
from edge.ops.models import ModelStore
from edge.pir.replay import replay_recording
from edge.pir.settings import WatchSettings
from edge.replay import FileEvents, watch, with_hold
from edge.rules.camera import CameraRules
from edge.service.drawn_zones import DrawnZones
from edge.vision.annotate import annotate
from edge.vision.detector import open_detector
from edge.vision.ensemble import Ensemble
from edge.vision.film import Film
from edge.vision.sources import read_frames

Events = Iterator[dict[str, Any]]


def recording_events(source: str, args: argparse.Namespace, config: Config | None) -> Events:
    settings, model = WatchSettings(), args.model or "pir"
    if config and config.pir:
        # A recording is one node's samples, so the table of nodes does not apply.
        settings = WatchSettings(**config.pir.model_dump(include=set(WatchSettings.model_fields)))
        model = args.model or ModelStore(config.state_dir).resolve(config.pir.model)
    origin = Origin(settings.room or "replay", source, "pir")
    events = FileEvents(origin, config.alarms if config else None)
    for finding in replay_recording(Path(source), model, settings):
        yield from events.advance(finding.at, [finding])


class VideoReplayer:
    """Opens the detectors once, for all the videos; `cleanup` closes them."""

    def __init__(self, args: argparse.Namespace, config: Config | None, cleanup: ExitStack) -> None:
        self._args, self._alarms = args, config.alarms if config else None
        self._settings = _camera_settings(args, config)
        models: list[str | Path] = [*self._settings.models]
        if config and not args.model:
            models = [ModelStore(config.state_dir).resolve(model) for model in models]
        self._detectors = [
            cleanup.enter_context(closing(open_detector(model, name=args.backend, strict=True)))
            for model in models
        ]
        self._classes = Ensemble(self._detectors).classes
        for detector in self._detectors:
            detector.threshold = CameraRules(self._settings, self._classes).threshold

    def events(self, source: str) -> Events:
        args, settings = self._args, self._settings
        rules = CameraRules(settings, self._classes)
        origin = Origin(settings.room or "replay", _without_login(source), "camera")
        events = FileEvents(origin, self._alarms)
        frames = with_hold(read_frames(source, settings.rotate), args.hold)
        gated = settings.motion_gate and not args.every_frame
        with ExitStack() as cleanup:
            film = args.annotate and cleanup.enter_context(Film(self._film_path(source), fps=30))
            for frame, found, findings in watch(frames, self._detectors, rules, gated):
                yield from events.advance(frame.time, findings)
                if film:
                    alarms = [f"{i['type']}: {i['reason']}" for i in events.incidents.describe()]
                    film.add(frame.time, annotate(frame.image, found, rules.tracks, alarms))

    def _film_path(self, source: str) -> Path:
        folder, stem = self._args.annotate, _stem(source)
        namesakes = [each for each in self._args.sources if _stem(each) == stem]
        number = f"-{namesakes.index(source) + 1}" if len(namesakes) > 1 else ""
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{stem}{number}.annotated.mp4"


def _without_login(source: str) -> str:
    return redact(source) if "://" in source else source


def _stem(source: str) -> str:
    return Path(_without_login(source)).absolute().stem


def _camera_settings(args: argparse.Namespace, config: Config | None) -> CameraSettings:
    """The camera as the service would run it, with what the command line changes."""
    camera = _configured_camera(config, args.camera) if config else CameraSettings(source="0")
    rules = tuple(rule for rule in args.rule if rule in RULE_NAMES) or camera.rules
    changed = camera.model_copy(update={"rules": rules, "model": args.model or camera.model})
    try:
        return CameraSettings.model_validate(changed)  # checks the keys against each other
    except ValidationError as error:
        raise InputError(f"{first_problem(error)}; give --model") from error


def _configured_camera(config: Config, name: str | None) -> CameraSettings:
    name = name or (next(iter(config.cameras)) if len(config.cameras) == 1 else "")
    if (name := spelled_as(name, config.cameras)) not in config.cameras:
        raise InputError(f"give --camera, one of the configuration's: {list(config.cameras)}")
    camera = config.cameras[name]
    zones = DrawnZones(config.state_dir).of(name, camera.zones)
    return camera.model_copy(update={"zones": zones})
