"""`edgewatch status` and `edgewatch ack`."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.delivery_speed import fleet
from benchmarks.faults.box import Box
from edge.cli import main
from edge.config import load_config
from edge.delivery.client import Connection
from edge.ops import fleet as fleet_module
from edge.ops.control import ControlServer
from edge.ops.status_text import describe_fleet
from edge.service.service import Service
from tests.support.common import json_lines, wait_for
from tests.support.delivery import raise_fall, running
from tests.support.mosquitto import Mosquitto, free_port


@pytest.fixture
def say(capsys, monkeypatch):
    monkeypatch.setattr("edge.cli.configure_logging", lambda verbose: None)

    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def config(tmp_path):
    (tmp_path / "box.toml").write_text('state_dir = "state"\nmisspelt = true\n')
    return f"--config={tmp_path / 'box.toml'}"


@pytest.fixture
def box(tmp_path, broker):
    with running(tmp_path / "state", broker.url) as started:
        server = ControlServer(tmp_path / "state", started.health, started.command)
        server.start()
        yield started
        server.stop()


def test_ack_takes_every_alarm_and_resolve_only_a_named_one(say, config, box):
    raise_fall(box, "1")
    raise_fall(box, "2")
    first, second = (each["incident"] for each in box.health()["incidents"])
    assert say("ack", config, "--by", "night nurse").count("Acknowledged") == 2
    assert say("ack", config) == "Nothing to acknowledge.\n"
    assert first in say("ack", config, "--resolve", status=2)
    assert "no open incident" in say("ack", config, "zz", status=2)
    say("ack", config, "--resolve", first[:8].upper())
    (left,) = json_lines(say("status", config, "--json"))[0]["incidents"]
    assert (left["incident"], left["acknowledged_by"]) == (second, "night nurse")


def test_ack_finds_a_room_in_either_spelling_and_refuses_a_misspelt_one(say, config, tmp_path):
    box = Box(tmp_path, f"mqtt://127.0.0.1:{free_port()}", pir={"port": "tty", "room": "Küche"})
    service = Service(load_config(box.config), print)
    service.start()
    try:
        service.command({"command": "drill"}, "test")
        assert "this box watches: Küche" in say("ack", config, "--room", "Kuche", status=2)
        assert "Acknowledged" in say("ack", config, "--room", "Ku\u0308che")
    finally:
        service.stop()


def test_pause_and_resume(say, config, box):
    assert "60 minutes" in say("ack", config, "--pause", 600, "--room", "bedroom")
    assert box.health()["pauses"][0]["room"] == "bedroom"
    assert "bedroom" in say("ack", config, "--pause", 5, "--room", "attic", status=2)
    say("ack", config, "--resume")
    assert not box.health()["pauses"]


def test_an_absent_service_or_broker_or_a_bad_url_is_named(say, config):
    assert "not running" in say("status", config, status=1)
    assert "cannot reach" in say("status", f"mqtt://127.0.0.1:{free_port()}", status=1)
    assert "expected mqtt://" in say("status", "broker.local", status=2)


def test_a_fleet_of_200_with_the_ones_in_trouble_first(say, tmp_path, broker, monkeypatch):
    monkeypatch.setattr(fleet_module, "QUIET_S", 1.5)
    subscriber = broker.subscribe("edgewatch/+/health")
    with fleet(tmp_path, broker, 3) as boxes:
        wait_for(lambda: len({message.topic for message in subscriber.messages[:]}) == 3)
        for number in range(3, 200):  # echoes of a real box; the benchmark runs 200 real ones
            for leaf, payload in (("status", "online"), ("health", subscriber.texts("health")[0])):
                subscriber.client.publish(f"edgewatch/room-{number:03}/{leaf}", payload, 1, True)
        raise_fall(boxes[2])
        wait_for(lambda: len({message.topic for message in subscriber.messages[:]}) == 200, 90)
        wait_for(lambda: any(health["incidents"] for health in subscriber.json("health")))
        leaving = broker.subscribe("edgewatch/room-001/status")
        boxes[1].stop()
        wait_for(lambda: "offline" in leaving.texts("status"))
        lines = say("status", broker.url).splitlines()
    assert lines[1].split() == ["room-002", "online", "fall", "in", "bedroom", "10.0", "0.0.0", "-"]
    assert lines[2].split()[:2] == ["room-001", "OFFLINE"]
    assert lines[-1] == "boxes: 200, online: 199, offline: 1, with faults: 0, open alarms: 1"


def test_a_viewer_that_is_held_up_still_lists_every_box(say, broker, monkeypatch):
    publisher = broker.subscribe()
    for device in "abc":
        publisher.publish(f"edgewatch/{device}/status", "online", retain=True)
    stalls = [fleet_module.QUIET_S]

    def exchange_and_stall(client, timeout, exchange=Connection.exchange):
        is_open = exchange(client, timeout)
        if client.on_message and stalls:
            time.sleep(stalls.pop())
        return is_open

    monkeypatch.setattr(Connection, "exchange", exchange_and_stall)
    assert "boxes: 3," in say("status", broker.url)


def test_what_a_box_says_cannot_break_the_view_or_drive_the_terminal(say, tmp_path):
    (tmp_path / "secret").write_text("pw\n")
    with Mosquitto(tmp_path, users={"viewer": "pw"}) as broker:
        client = broker.subscribe(login=("viewer", "pw"))
        client.publish("edgewatch/a%2Fb/health", "[1, 2", retain=True)
        client.publish("edgewatch/c/health", {"incidents": [], "version": "\x1b[2J"}, retain=True)
        url = broker.url.replace("://", "://viewer@")
        shown = say("status", url, "--password-file", tmp_path / "secret")
        assert "password" in say("status", url, status=1)
    assert "a/b" in shown and "unreadable" in shown and "\x1b" not in shown and r"\x1b[2J" in shown


TEXT = st.text("a\n\x1b\u202e病", max_size=3)
ANY = st.none() | st.floats() | st.just([]) | TEXT
INCIDENT = st.fixed_dictionaries(
    dict.fromkeys(["incident", "severity", "room", "source", "reason"], TEXT)
    | {"type": st.just("fault") | TEXT, "acknowledged": st.booleans()}
)
PART = st.dictionaries(st.sampled_from(["problem", "fps"]), ANY)
HEALTH = st.fixed_dictionaries(
    {"incidents": st.lists(INCIDENT, max_size=2)},
    optional={"version": ANY, "stalled": ANY, "mqtt": PART, "cameras": st.dictionaries(TEXT, PART)},
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(TEXT, st.binary() | HEALTH.map(lambda health: json.dumps(health).encode()))
def test_any_health_is_one_printable_row_and_strict_json(device, health):
    box = fleet_module._summarise(device, {"status": b"online", "health": health})
    _header, row, _blank, _totals = describe_fleet([box]).split("\n")
    assert row.isprintable() and json.dumps(box, allow_nan=False)
