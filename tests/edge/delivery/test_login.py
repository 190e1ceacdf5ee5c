"""URLs, passwords, certificates, and the sample ACL."""

import socket
import subprocess
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from edge.delivery.client import BrokerError, connect
from edge.delivery.settings import MqttSettings, parse_broker
from tests.support.common import ROOT, wait_for
from tests.support.delivery import COMMAND, mqtt_problem, queued, raise_fall, running
from tests.support.mosquitto import Mosquitto

PASSWORD = "p@ss#w/rd é"
AUTHORITY = """
[ca]
default_ca = here
[here]
database = index
new_certs_dir = .
rand_serial = yes
default_md = sha256
policy = anyone
copy_extensions = copy
[anyone]
commonName = supplied
"""


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pem")
    (folder / "ca.cnf").write_text(AUTHORITY)
    (folder / "index").touch()
    key = "req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    steps = [f"{key} -x509 -subj /CN=ca -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign"]
    for name, year in [("good", 2099), ("expired", 2021)]:
        steps += [
            f"{key} -subj /CN={name} -keyout {name}.key -out csr "
            "-addext subjectAltName=IP:127.0.0.1",
            f"ca -batch -config ca.cnf -cert ca.crt -keyfile ca.key -in csr -out {name}.crt "
            f"-startdate 20200101000000Z -enddate {year}0101000000Z",
        ]
    for step in steps:
        subprocess.run(["openssl", *step.split()], cwd=folder, check=True, capture_output=True)
    return folder


def tls_broker(folder, pem, name):
    files = f"cafile {pem}/ca.crt\ncertfile {pem}/{name}.crt\nkeyfile {pem}/{name}.key"
    broker = Mosquitto(folder, extra=f"{files}\nrequire_certificate true")
    broker.url = broker.url.replace("mqtt:", "mqtts:")
    return broker


def identity(pem, name):
    mine = {"cert_file": pem / f"{name}.crt", "key_file": pem / f"{name}.key"} if name else {}
    return {"ca_file": pem / "ca.crt"} | mine


@pytest.mark.parametrize(
    "url, expected",
    [
        ("mqtt://broker.local", ("broker.local", 1883, False, "", "")),
        (" MQTTS://[::1]/ ", ("::1", 8883, True, "", "")),
        ("mqtt://box:p@ss#w/rd@host:1884", ("host", 1884, False, "box", "p@ss#w/rd")),
        ("mqtt://box:p%40ss@host", ("host", 1883, False, "box", "p@ss")),
    ],
)
def test_urls_as_people_type_them(url, expected):
    assert parse_broker(url) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text("a1.:/@#?[]% \0é"), st.text("a:/@#?[]é", min_size=1))
def test_any_url_gives_a_usable_address_or_a_message(rest, password):
    assert parse_broker(f"mqtt://box:{password}@host") == ("host", 1883, False, "box", password)
    with suppress(ValueError):
        broker = parse_broker(f"mqtt://{rest}")
        assert broker.host.isprintable() and 0 < broker.port < 65536


@pytest.mark.parametrize(
    "table, cause",
    [
        ({"url": "broker.local:1883"}, "expected mqtt://"),
        ({"url": "http://host"}, "expected mqtt://"),
        ({"url": "mqtt://host:99999"}, "expected mqtt://"),
        ({"url": "mqtt://a..b"}, "expected mqtt://"),
        ({"url": "mqtt://host,other"}, "expected mqtt://"),
        ({"password": "x"}, "needs a username"),
        ({"url": "mqtt://a:b@host", "password": "x"}, "password once"),
        ({"ca_file": __file__}, "mqtts://"),
        ({"password_file": "absent"}, "cannot read absent"),
    ],
)
def test_mistakes_are_named(table, cause):
    with pytest.raises(ValidationError, match=cause):
        MqttSettings(**{"url": "mqtt://host"} | table)


@pytest.mark.parametrize("protocol", ["auto", "3.1.1"])
def test_a_wrong_password_is_named_and_a_mended_file_needs_no_restart(tmp_path, protocol, caplog):
    secret = tmp_path / "secret"
    secret.write_text("hunter2\n")
    login = {"username": "box", "password_file": secret, "protocol": protocol}
    with (
        Mosquitto(tmp_path, users={"box": PASSWORD}) as broker,
        running(tmp_path, broker.url, mqtt=login) as box,
    ):
        wait_for(lambda: "password" in mqtt_problem(box))
        assert "hunter2" not in f"{box.health()} {caplog.text}"
        secret.write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
        wait_for(lambda: box.health()["mqtt"]["connected"])


def test_events_travel_over_tls_with_a_client_certificate(tmp_path, pem):
    mqtt = identity(pem, "good") | {"protocol": "3.1.1"}  # so leaving the outbox proves an echo
    with (
        tls_broker(tmp_path, pem, "good") as broker,
        running(tmp_path, broker.url, mqtt=mqtt) as box,
    ):
        raise_fall(box)
        assert wait_for(lambda: not queued(box))
        with closing(connect(MqttSettings(url=broker.url, **identity(pem, "good")))) as client:
            assert client.version == "5"


@pytest.mark.parametrize(
    "theirs, ours, change, cause",
    [
        ("expired", "good", {}, "not trusted: certificate has expired"),
        ("good", "expired", {}, "(?i)expired"),
        ("good", None, {}, "(?i)certificate"),
        ("good", "good", {"ca_file": None}, "not trusted"),
        ("good", "good", {"key_file": __file__}, "cannot load cert_file and key_file"),
    ],
)
def test_a_bad_certificate_is_named(tmp_path, pem, theirs, ours, change, cause):
    with tls_broker(tmp_path, pem, theirs) as broker, pytest.raises(BrokerError, match=cause):
        connect(MqttSettings(url=broker.url, **identity(pem, ours) | change))


def test_a_plain_url_for_a_tls_port_is_named(tmp_path, pem):
    with tls_broker(tmp_path, pem, "good") as broker, pytest.raises(BrokerError, match="mqtts://"):
        connect(MqttSettings(url=f"mqtt://127.0.0.1:{broker.port}"))


def test_a_broker_that_never_answers_is_not_said_to_have_hung_up(monkeypatch):
    monkeypatch.setattr("edge.delivery.client.CONNECT_TIMEOUT_S", 2.1)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        url = f"mqtt://127.0.0.1:{frozen.getsockname()[1]}"
        with pytest.raises(BrokerError, match="did not answer"):
            connect(MqttSettings(url=url, protocol="5", keepalive_s=2))


def test_the_sample_acl_lets_only_carers_command(tmp_path):
    acl = (ROOT / "docs" / "mosquitto" / "acl").read_text()
    users = dict.fromkeys(["box", "other-box", "viewer", "nurse-station", "home-assistant"], "pw")
    with (
        Mosquitto(tmp_path, users, acl) as broker,
        running(tmp_path, broker.url, mqtt={"username": "box", "password": "pw"}) as box,
    ):
        clients = {name: broker.subscribe("#", (name, "pw")) for name in list(users)[1:]}
        raise_fall(box)
        (start,) = wait_for(clients["viewer"].events)
        for name in ("other-box", "viewer", "nurse-station"):
            ack = {"command": "ack", "incident": start["incident"], "by": name}
            clients[name].publish(COMMAND, ack)
        (update,) = wait_for(lambda: clients["viewer"].events(cause="acknowledged"))
        assert update["by"] == "nurse-station" and not clients["other-box"].messages
        assert wait_for(lambda: clients["home-assistant"].json("config")) and not mqtt_problem(box)
