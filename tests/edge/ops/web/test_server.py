"""Who may use the page, and that nothing sent to it harms the service."""

import base64
import http.client
import json
import socket
import ssl
import unicodedata
from contextlib import ExitStack
from email.message import Message
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from edge.errors import InputError
from edge.ops.web import guard, server
from edge.ops.web.server import WebServer
from edge.ops.web.settings import WebSettings
from tests.support.certificates import self_signed
from tests.support.common import wait_for

PASSWORD = "pässword: long"
JSON = {"Content-Type": "application/json"}
ACK = json.dumps({"command": "ack", "incident": "1"})


class Recording:
    """Stands in for the service, and notes what reached it."""

    def __init__(self):
        self.calls = []

    def health(self):
        return {"cameras": {"bed": {}}}

    def command(self, payload, by):
        self.calls.append((payload, by))
        return {"ok": True}

    def picture(self, camera):
        if camera != "bed":
            raise InputError(f"there is no camera {camera!r}")
        self.calls.append(camera)
        return np.zeros((1080, 1920, 3), np.uint8)

    def set_zones(self, camera, zones):
        self.calls.append(zones)


@pytest.fixture
def service():
    return Recording()


@pytest.fixture
def serve(service):
    with ExitStack() as cleanup:

        def start(**settings):
            web = WebServer(WebSettings(**{"port": 0} | settings), service)
            cleanup.callback(web.stop)
            web.start()
            return web

        yield start


def fetch(web, path="/api/health", body=None, headers=None):
    connection = http.client.HTTPConnection(urlsplit(web.url).netloc, timeout=30)
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    reply = connection.getresponse()
    reply.body = reply.read()
    connection.close()
    return reply


def login(password):
    return {"Authorization": "Basic " + base64.b64encode(f"any:{password}".encode()).decode()}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs password"),
        ({"host": "::"}, "needs password"),
        ({"host": "192.0.2.1", "password": ""}, "8 characters"),
        ({"host": "box.example", "password": PASSWORD}, "IP address"),
        ({"password_file": "absent"}, "cannot read"),
        ({"cert_file": __file__}, "PEM"),
    ],
)
def test_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        WebSettings(**settings)


def test_a_new_password_in_the_file_counts_as_a_change(tmp_path):
    path = tmp_path / "password"
    path.write_text(f"\ufeff{PASSWORD}\r\n", encoding="utf-8")
    before = WebSettings(password_file=path)
    path.write_text("another password")
    assert before.secret() == PASSWORD and PASSWORD not in repr(before)
    assert WebSettings(password_file=path) != before


def test_the_default_is_loopback_and_idle_until_asked(serve, service):
    web = serve()
    assert web.url.startswith("http://127.0.0.1:")
    page = fetch(web, "/")
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert service.calls == []
    picture = np.frombuffer(fetch(web, "/api/picture?camera=bed").body, np.uint8)
    assert cv2.imdecode(picture, cv2.IMREAD_COLOR).shape == (540, 960, 3)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),  # the near end of an SSH tunnel
        ("[::1]:8470", 200),
        ("rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost.rebound.example:8470", 403),
        ("", 403),
    ],
)
def test_a_rebound_name_is_refused(serve, host, status):
    assert fetch(serve(), headers={"Host": host}).status == status


@pytest.mark.parametrize(
    "headers",
    [
        JSON | {"Origin": "http://other.example"},
        JSON | {"Origin": "null"},
        JSON | {"Origin": "http://127.0.0.1:1"},
        JSON | {"Sec-Fetch-Site": "cross-site"},
        JSON | {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
        {},
    ],
)
def test_other_sites_cannot_send_commands_even_with_a_saved_login(serve, service, headers):
    web = serve(password=PASSWORD)
    assert fetch(web, "/api/command", ACK, headers | login(PASSWORD)).status in (403, 415)
    assert service.calls == []


def test_other_sites_may_link_to_the_page_but_not_show_its_pictures(serve):
    web, elsewhere = serve(), {"Sec-Fetch-Site": "cross-site"}
    assert fetch(web, "/", headers=elsewhere).status == 200
    assert fetch(web, "/api/picture?camera=bed", headers=elsewhere).status == 403


def test_a_password_guards_every_address(serve, service):
    web = serve(password=PASSWORD)
    for path in ("/", "/app.js", "/metrics", "/api/health", "/api/picture?camera=bed"):
        assert fetch(web, path).status == 401
    for wrong in (login("wrong"), login(""), {"Authorization": "Basic é!"}):
        assert fetch(web, "/api/command", ACK, JSON | wrong).status == 401
    assert service.calls == []
    decomposed = unicodedata.normalize("NFD", PASSWORD)
    own = {"Host": "ward-7.local:8470", "Origin": "http://ward-7.local:8470"}
    assert fetch(web, "/api/command", ACK, JSON | own | login(decomposed)).status == 200
    assert service.calls == [(json.loads(ACK), "page 127.0.0.1")]


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(
    st.dictionaries(
        st.sampled_from(["Host", "Origin", "Sec-Fetch-Site", "Authorization"]),
        st.lists(st.sampled_from([*"[]:/@=é ", "Basic ", "Og==", "localhost"])).map("".join),
    )
)
def test_any_headers_without_the_password_are_refused(fields):
    headers = Message()
    for name, value in fields.items():
        headers[name] = value
    with pytest.raises((guard.Refusal, ValueError)):  # the server answers the second with 400
        guard.Guard(PASSWORD).admit("GET", "/api/health", headers, "127.0.0.1")


def test_guessing_locks_out_for_a_while(serve, monkeypatch):
    web = serve(password=PASSWORD)
    for guess in range(guard.MAX_WRONG_PASSWORDS):
        assert fetch(web, headers=login(guess)).status == 401
    assert fetch(web, headers=login(PASSWORD)).status == 429
    monkeypatch.setattr(guard, "LOCKOUT_S", 0)
    assert fetch(web, headers=login(PASSWORD)).status == 200


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/../settings.py", None, {}, 404),
        ("/api/picture?camera=other", None, {}, 400),
        ("/api/command", "{", JSON, 400),
        ("/api/command", "[]", JSON, 400),
        ("/api/command", "[" * 50_000, JSON, 400),
        ("/api/command", "", JSON | {"Content-Length": "999999999"}, 413),
        ("/api/command", "", JSON | {"Content-Length": "many"}, 400),
        ("/api/zones?camera=bed", '{"a": {"kind": "rest", "points": [[0, 0], [2, 2]]}}', JSON, 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_are_answered_with_their_cause(serve, service, path, body, headers, status):
    reply = fetch(serve(), path, body, headers)
    assert reply.status == status and json.loads(reply.body)["error"]
    assert service.calls == []


def test_a_busy_port_is_taken_once_it_is_free(serve, monkeypatch):
    monkeypatch.setattr(server, "RETRY_S", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        web = serve(port=squatter.getsockname()[1])
        assert web.url is None
    wait_for(lambda: web.url)
    assert fetch(web).status == 200


def test_a_silent_visitor_blocks_neither_others_nor_the_stop(serve):
    web = serve()
    port = urlsplit(web.url).port
    with socket.create_connection(("127.0.0.1", port), timeout=30) as silent:
        assert fetch(web).status == 200
        web.stop()
        assert silent.recv(1) == b""
    successor = serve(port=port)
    wait_for(lambda: successor.url)


def test_https(serve, tmp_path):
    cert, key = self_signed(tmp_path)
    web = serve(cert_file=cert, key_file=key)
    context = ssl.create_default_context(cafile=cert)
    connection = http.client.HTTPSConnection(urlsplit(web.url).netloc, context=context)
    connection.request("GET", "/api/health")
    assert connection.getresponse().status == 200
    connection.close()
