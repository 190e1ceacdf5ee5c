"""A real Mosquitto on a free loopback port, and a subscriber that records what it hears."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

HOST = "127.0.0.1"
TIMEOUT_S = 30


def free_port() -> int:
    """Left in TIME_WAIT: a server can take it, but for a minute no one else is handed it."""
    with socket.create_server((HOST, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def _program(name: str) -> str:
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        raise RuntimeError(f"{name} is not installed: apt install mosquitto")
    return path


class Subscriber:
    """Subscribed once it is built. Its session persists, so a broker's restart loses nothing."""

    def __init__(self, port: int, topic: str, login: tuple[str, str] | None = None) -> None:
        self.messages: list[MQTTMessage] = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        if login:
            self.client.username_pw_set(*login)
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.connect(HOST, port)
        self.client.loop_start()
        if not subscribed.wait(TIMEOUT_S):
            raise TimeoutError(f"could not subscribe to {topic}")

    def texts(self, leaf: str) -> list[str]:
        """The payloads heard on topics that end in /leaf."""
        return [m.payload.decode() for m in self.messages[:] if m.topic.endswith(f"/{leaf}")]

    def json(self, leaf: str) -> list[Any]:
        return [json.loads(text) for text in self.texts(leaf)]

    def events(self, **wanted: Any) -> list[dict]:
        """Events with the wanted fields, such as type="fall"; a redelivery counts once."""
        return [event for _, event in self.timed_events(**wanted)]

    def timed_events(self, **wanted: Any) -> list[tuple[float, dict]]:
        """Each with the time at which it was last heard, on the monotonic clock."""
        heard = [m for m in self.messages[:] if m.topic.endswith("/events")]
        unique = {(event := json.loads(m.payload))["id"]: (m.timestamp, event) for m in heard}
        return [(at, event) for at, event in unique.values() if wanted.items() <= event.items()]

    def publish(self, topic: str, payload: dict | str | bytes, retain: bool = False) -> None:
        body = json.dumps(payload) if isinstance(payload, dict) else payload
        self.client.publish(topic, body, qos=1, retain=retain).wait_for_publish(TIMEOUT_S)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


class Mosquitto:
    """`with Mosquitto(folder) as broker:` runs one. Without `with`, it is absent until `start`."""

    def __init__(
        self,
        folder: Path,
        users: Mapping[str, str] | None = None,
        acl: str | None = None,
        extra: str = "",
    ) -> None:
        self.folder = folder / f"mosquitto-{uuid.uuid4().hex[:6]}"
        self.folder.mkdir(parents=True)
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._process: subprocess.Popen | None = None
        self._subscribers: list[Subscriber] = []
        lines = [
            f"user {getpass.getuser()}",
            f"allow_anonymous {'false' if users else 'true'}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "max_queued_messages 1000000",
        ]
        if users:
            passwords = self.folder / "passwords"
            passwords.write_text("".join(f"{name}:{word}\n" for name, word in users.items()))
            subprocess.run([_program("mosquitto_passwd"), "-U", passwords], check=True)
            lines.append(f"password_file {passwords}")
        if acl is not None:
            self.set_acl(acl)
            lines.append(f"acl_file {self.folder / 'acl'}")
        lines += [f"listener {self.port} {HOST}", extra, ""]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines))

    def __enter__(self) -> "Mosquitto":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            command = [_program("mosquitto"), "-c", str(self.folder / "mosquitto.conf")]
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.port)) == 0:
                    return
            time.sleep(0.01)
        raise RuntimeError(f"Mosquitto did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self) -> None:
        """It saves its sessions and retained messages, and `start` brings it back on its port."""
        if self._process:
            self._process.terminate()
            self._process.wait()
            self._process = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def set_acl(self, acl: str) -> None:
        (self.folder / "acl").write_text(acl)
        if self._process:
            self._process.send_signal(signal.SIGHUP)

    def subscribe(
        self, topic: str = "edgewatch/#", login: tuple[str, str] | None = None
    ) -> Subscriber:
        self._subscribers.append(Subscriber(self.port, topic, login))
        return self._subscribers[-1]

    def close(self) -> None:
        for subscriber in self._subscribers:
            subscriber.close()
        self.stop()
