"""What `edgewatch model` does."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge.bundle import BUILT_IN, BUILT_IN_FOLDER, MANIFEST_NAME, Bundle, load_bundle, read_manifest
from edge.config import Config
from edge.errors import EdgewatchError, InputError
from edge.inference import tuning
from edge.inference.backend import BackendError
from edge.ops.control import NotRunningError, ask
from edge.ops.model_checks import build_for_service, check_fit, tasks_in_use
from edge.ops.models import ModelStore
from edge.ops.status_text import columns
from edge.vision.detector import Detector

TRIAL_PATIENCE_S = 30.0


def install(config: Config, source: str, name: str | None) -> None:
    bundle, store = load_bundle(source), ModelStore(config.state_dir)
    name = name or bundle.manifest.name
    check_fit(config, name, bundle)
    version = store.install(name, partial(_copy_and_test, config, name, bundle))
    print(f"Installed {name}, version {version.number}: its hashes and self-test are good.")
    if name not in (in_use := tasks_in_use(config)):
        print(
            f'Nothing uses it yet: set model = "{name}" in the configuration, '
            f"or install it with --name. In use: {', '.join(in_use) or 'none'}."
        )
    elif _reload_service(config):
        _follow_trial(config, name, version.number)


def _copy_and_test(config: Config, name: str, bundle: Bundle, folder: Path) -> None:
    for file_name in (MANIFEST_NAME, *(file.name for file in bundle.manifest.files)):
        shutil.copyfile(bundle.folder / file_name, folder / file_name)
    copy = load_bundle(folder)
    try:
        with closing(build_for_service(config, name, copy)) as backend:
            if backend.problem:
                raise BackendError(backend.problem)
            if copy.manifest.task == "detect":  # the self-test stops short of decoding
                Detector(copy, backend).detect(np.zeros((480, 640, 3), np.uint8))
    except EdgewatchError as error:
        cause = str(error).replace(str(copy.folder), str(bundle.folder))
        raise InputError(f"not installed, and nothing has changed: {cause}") from error


def _reload_service(config: Config) -> bool:
    try:
        ask(config.state_dir, {"command": "reload"})
    except NotRunningError:
        print("The service is not running; it takes the change when it starts.")
        return False
    return True


def _follow_trial(config: Config, name: str, number: int) -> None:
    print("Waiting for the service to try it.", flush=True)
    store, deadline = ModelStore(config.state_dir), time.monotonic() + TRIAL_PATIENCE_S
    while time.monotonic() < deadline:
        history = store.history(name)
        if all(version.number != number for version in history.versions):
            raise EdgewatchError(f"the service rolled back {name}, {history.last_rollback}")
        if not history.on_trial:
            print("The service is running it.")
            return
        time.sleep(0.1)
    if problem := ask(config.state_dir, {"command": "health"})["reload_problem"]:
        raise EdgewatchError(f"the service has not taken it, since it cannot reload: {problem}")
    print("No sensor has fed it yet. It stays on trial, and is rolled back if it fails.")


def roll_back(config: Config, name: str) -> None:
    store = ModelStore(config.state_dir)
    check_fit(config, name, load_bundle(store.earlier(name)))
    store.revert(name, "on request")
    versions = store.history(name).versions
    print(f"{name} is back at {f'version {versions[-1].number}' if versions else 'the built-in'}.")
    if name in tasks_in_use(config):
        _reload_service(config)


def build(config: Config | None, models: list[str]) -> None:
    """Without a configuration, the engines go to the cache that `detect` and `bench` use."""
    problems = []
    for model in models or (tasks_in_use(config) if config else ()):
        if config:
            bundle = load_bundle(ModelStore(config.state_dir).resolve(model))
            backend = build_for_service(config, model, bundle)
        else:
            backend = tuning.build(load_bundle(model))
        backend.close()
        print(f"{model}: ready on {backend.candidate}", flush=True)
        if backend.problem:
            problems.append(f"{model}: {backend.problem}")
    if problems:
        raise EdgewatchError("\n".join(problems))


def show(store: ModelStore, as_json: bool) -> None:
    rows = list(_rows(store))
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
        return
    table = [
        (row["name"], row["version"], row["state"], row["installed"] or "-", _few(row["classes"]))
        for row in rows
    ]
    print(columns([("NAME", "VERSION", "STATE", "INSTALLED", "CLASSES"), *table]))
    for name, rollback in {row["name"]: row["last_rollback"] for row in rows}.items():
        if rollback:
            print(f"{name} was rolled back from {rollback}")


def _few(classes: list[str]) -> str:
    return ", ".join(classes[:5]) + (f" and {len(classes) - 5} more" if classes[5:] else "")


def _rows(store: ModelStore) -> Iterator[dict[str, Any]]:
    for name in sorted({*BUILT_IN, *store.names()}):
        history = store.history(name)
        entries: list[tuple[int | str, str | None, Path]] = [
            (each.number, each.installed.isoformat(timespec="seconds"), store.folder(name, each))
            for each in reversed(history.versions)
        ]
        if name in BUILT_IN:
            entries.append(("built-in", None, BUILT_IN_FOLDER / name))
        state = "on trial" if history.on_trial else "current"
        for version, installed, folder in entries:
            try:
                classes = read_manifest(folder).classes
            except InputError:
                classes, state = [], "damaged"
            yield {
                "name": name,
                "version": version,
                "state": state,
                "installed": installed,
                "classes": classes,
                "folder": str(folder),
                "last_rollback": history.last_rollback,
            }
            state = "earlier"
