"""Runs the real service against the demo's parts, and prints what a subscriber receives."""

import json
import logging
import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from edge.bundle import BUILT_IN, load_bundle
from edge.demo import scene
from edge.demo.broker import HOST, embedded_broker
from edge.errors import InputError
from edge.pir.simulator.radio import SimulatedPort
from edge.pir.simulator.scenes import simulate
from edge.vision.address import parse_address

log = logging.getLogger(__name__)

_CONFIG = """\
device = "demo"
state_dir = "state"

[mqtt]
url = "mqtt://{host}:{port}"
protocol = "3.1.1"

[cameras.camera]
source = {source}
model = {model}
rules = ["fall"]

[pir]
port = {serial}
protocol = "ascii"
"""
_PIR_SEED = 6  # a simulated person and room for which the built-in model gets this story right
_WALK = [(scene.ENTERS_AT_S, "walk")]
_WALK_AND_FALL = [*_WALK, (scene.FALLS_AT_S, "fall"), (scene.RISES_AT_S, "stand")]
_WALK_THROUGH = [*_WALK, (scene.FALLS_AT_S, "leave")]


def show(camera: str | None, model: str, seconds: float | None) -> int:
    """The service's exit status."""
    if camera and not (address := parse_address(camera, folder=Path.cwd())).live:
        camera = address.location
        if not Path(camera).is_file():
            raise InputError(f"{camera} is not a video file, a camera or a URL")
    model = model if model in BUILT_IN else str(load_bundle(model).folder)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="edgewatch-")))
        port = cleanup.enter_context(embedded_broker())
        serial = cleanup.enter_context(SimulatedPort())
        if camera is None:
            log.info("The camera is a rendered scene in which a figure walks, falls and gets up.")
            scene.write_scene(folder / "scene.avi")
        log.info("The PIR samples are simulated. The detector, service and MQTT broker are real.")
        texts = {
            "source": camera or "scene.avi",
            "model": model,
            "serial": str(serial.path),
        }
        quoted = {key: json.dumps(text, ensure_ascii=False) for key, text in texts.items()}
        config = folder / "demo.toml"
        config.write_text(_CONFIG.format(host=HOST, port=port, **quoted), encoding="utf-8")
        online = cleanup.enter_context(_printing_subscriber(port))
        script = _WALK_THROUGH if camera else _WALK_AND_FALL
        seconds = seconds or (math.inf if camera else scene.LENGTH_S + 1)
        return _run_service(config, online, serial, script, seconds)


def _run_service(
    config: Path, online: threading.Event, serial: SimulatedPort, script: list, seconds: float
) -> int:
    with subprocess.Popen([sys.executable, "-m", "edge", "run", "--config", config]) as service:
        try:
            counts = simulate(script, scene.LENGTH_S + 4, _PIR_SEED)
            while service.poll() is None and not online.wait(0.1):
                pass
            began, player = time.monotonic(), serial.play_in_background(counts)
            empty_room = simulate([], 30, _PIR_SEED)
            while service.poll() is None and time.monotonic() - began < seconds:
                time.sleep(0.1)
                if not player.is_alive():
                    player = serial.play_in_background(empty_room)
        except KeyboardInterrupt:
            pass
        finally:
            service.terminate()
    return service.returncode


@contextmanager
def _printing_subscriber(port: int) -> Iterator[threading.Event]:
    """Yields an event that is set once the service is online."""
    subscribed, online = threading.Event(), threading.Event()

    def receive(_client: Client, _data: object, message: MQTTMessage) -> None:
        if message.topic.endswith("/status"):
            online.set()
            return
        event = json.loads(message.payload)
        log.info("\n%(type)s %(state)s (%(severity)s): %(reason)s", event)
        print(message.payload.decode(), flush=True)

    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = receive
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect(HOST, port)
    client.subscribe([("edgewatch/demo/status", 1), ("edgewatch/demo/events", 1)])
    client.loop_start()
    subscribed.wait()
    log.info("Subscribed to edgewatch/demo/events at mqtt://%s:%d", HOST, port)
    try:
        yield online
    finally:
        client.disconnect()
        client.loop_stop()
