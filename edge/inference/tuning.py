"""Does the slow work that makes a back end fastest, once for each machine."""

import json
import logging
from pathlib import Path
from typing import Any

from edge.bundle import Bundle
from edge.inference.backend import Backend, BackendError
from edge.inference.cache import default_cache_dir
from edge.inference.candidates import Speeds, cpu_candidates, wanted_backend
from edge.inference.child import run_child
from edge.inference.opening import open_backend

log = logging.getLogger(__name__)


def build(
    bundle: Bundle,
    *,
    name: str | None = None,
    precision: str | None = None,
    cache_dir: Path | None = None,
    streams: int | None = None,
    **options: Any,
) -> Backend:
    """`open_backend`, after the slow work that makes it fastest; later opens find that cached."""
    cache_dir = cache_dir or default_cache_dir()
    if wanted_backend(bundle, name) != "tensorrt":
        speeds = Speeds(bundle, cache_dir)
        if speeds.undecided(cpu_candidates(bundle, name, precision, streams)):
            log.info("Timing the back ends and thread layouts on this machine, once")
            job = json.dumps([str(bundle.folder), str(cache_dir), name, precision, streams])
            try:
                speeds.remember(json.loads(run_child("edge.inference.race", job)))
            except BackendError as error:
                log.warning("the back ends could not be timed: %s", error)
    return open_backend(
        bundle, name=name, precision=precision, cache_dir=cache_dir, streams=streams, **options
    )
