"""Real HTTP MJPEG cameras on loopback."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import cv2
import numpy as np

from benchmarks.faults.broker import HOST
from benchmarks.faults.cameras import FPS, PASSWORD, USER


def to_jpegs(images: Iterable[np.ndarray]) -> list[bytes]:
    return [
        cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1].tobytes() for image in images
    ]


class MjpegCameras(ThreadingHTTPServer):
    """`with MjpegCameras(clips):` loops each clip under its name, to whoever offers a login."""

    def __init__(self, clips: Mapping[str, Sequence[bytes]]) -> None:
        super().__init__((HOST, 0), _Stream)
        self.clips = dict(clips)
        self.greeting: Sequence[bytes] = ()  # the first pictures of each connection
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def url(self, name: str) -> str:
        return f"http://{USER}:{PASSWORD}@{HOST}:{self.server_port}/{name}"

    def show(self, name: str, clip: Sequence[bytes]) -> None:
        self.clips[name] = clip


class _Stream(BaseHTTPRequestHandler):
    server: MjpegCameras

    def do_GET(self) -> None:
        if not self.headers["Authorization"]:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        greeting = iter(self.server.greeting)
        with suppress(ConnectionError):
            for number in count():
                clip = self.server.clips[self.path[1:]]
                jpeg = next(greeting, clip[number % len(clip)])
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                time.sleep(1 / FPS)

    def log_message(self, *_: object) -> None:
        pass
