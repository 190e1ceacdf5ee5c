import json
import queue
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.faults.delivery_box import CAMERA, simulated_box
from edge.delivery import commands
from edge.delivery.commands import COMMANDS, CommandInbox, parse_command
from edge.delivery.payloads import encode
from edge.delivery.settings import AlarmSettings, MqttSettings
from edge.errors import InputError
from tests.support.common import ROOT, wait_for
from tests.support.delivery import COMMAND, check_schemas, raise_fall, running, validator
from tests.support.mosquitto import free_port

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text() | st.just("bedroom"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)
FIELDS = sorted({field for model in COMMANDS.values() for field in model.model_fields})
NEAR_COMMANDS = st.builds(
    lambda name, fields: {"command": name} | fields,
    st.sampled_from(list(COMMANDS)),
    st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2),
)
fuzz = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def send(subscriber, payload):
    before = len(subscriber.json("reply"))
    subscriber.publish(COMMAND, payload)
    return wait_for(lambda: subscriber.json("reply")[before:])[0]


@pytest.fixture
def subscriber(broker):
    return broker.subscribe()


@pytest.fixture
def calls():
    return []


@pytest.fixture
def box(tmp_path, broker, subscriber, calls):
    options = {"on_expect": calls.append, "on_release": lambda origin, _: calls.append(origin)}
    with running(tmp_path, broker.url, **options) as started:
        wait_for(lambda: subscriber.texts("status"))
        yield started


def test_acknowledge_and_resolve(box, subscriber, calls):
    raise_fall(box)
    incident = wait_for(subscriber.events)[0]["incident"]
    ack = {"command": "ack", "incident": incident, "by": "護士", "id": 7}
    assert send(subscriber, ack) == {"ok": True, "incidents": [incident], "id": "7"}
    assert box.health()["incidents"][0]["acknowledged_by"] == "護士"
    assert send(subscriber, {"command": "resolve", "incident": [incident, "gone"]})["ok"]
    assert wait_for(lambda: subscriber.events(state="end"))[0]["by"] == "mqtt"
    assert calls == [CAMERA]
    check_schemas(subscriber, "events", "reply")


def test_a_replayed_or_nameless_ack_does_not_touch_a_new_incident(box, subscriber):
    raise_fall(box)
    ack = {"command": "ack", "incident": wait_for(subscriber.events)[0]["incident"]}
    assert send(subscriber, ack)["ok"]
    raise_fall(box, state="end")
    raise_fall(box)
    assert "no such open incident" in send(subscriber, ack)["error"]
    assert "incident" in send(subscriber, {"command": "ack"})["error"]
    assert not box.health()["incidents"][0]["acknowledged"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_retained_command_is_ignored(tmp_path, broker, subscriber, protocol):
    subscriber.publish(COMMAND, {"command": "pause"}, retain=True)
    with running(tmp_path, broker.url, mqtt={"protocol": protocol}) as box:
        assert "retained" in wait_for(lambda: subscriber.json("reply"))[0]["error"]
        assert not box.health()["pauses"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_pause_sent_to_an_absent_box_is_not_kept_for_it(tmp_path, broker, subscriber, protocol):
    with running(tmp_path, broker.url, mqtt={"protocol": protocol}):
        wait_for(lambda: subscriber.texts("status"))
    wait_for(lambda: subscriber.texts("status")[-1] == "offline")
    subscriber.publish(COMMAND, {"command": "pause"})
    with running(tmp_path, broker.url, mqtt={"protocol": protocol}) as box:
        wait_for(lambda: subscriber.texts("status")[-1] == "online")
        assert send(subscriber, {"command": "drill"})["incidents"]  # behind any that was kept
        assert not box.health()["pauses"]


def test_a_pause_shows_in_health_and_is_not_begun_twice(box, subscriber):
    pause = {"command": "pause", "minutes": 999, "room": "bedroom", "id": "a"}
    assert send(subscriber, pause)["minutes"] == AlarmSettings().max_pause_minutes
    wait_for(lambda: any(health["pauses"] for health in subscriber.json("health")))
    raise_fall(box)
    assert not box.health()["incidents"]
    assert send(subscriber, {"command": "resume"})["ok"]
    assert wait_for(subscriber.events)[0]["cause"] == "unpaused"
    assert "already" in send(subscriber, pause)["error"] and not box.health()["pauses"]
    check_schemas(subscriber, "reply", "state")


def test_expect_reaches_the_rules_and_a_drill_the_broker(box, subscriber, calls):
    reply = send(subscriber, {"command": "expect", "sign": "palm", "within_s": 5})
    assert calls == [
        {"sign": "palm", "within_s": 5, "camera": None, "request_id": reply["request"]}
    ]
    drills = send(subscriber, {"command": "drill"})["incidents"]
    assert [e["incident"] for e in wait_for(lambda: subscriber.events(drill=True))] == drills
    assert not box.open_findings()


def test_bad_commands_are_answered_and_the_box_goes_on(box, subscriber):
    for payload, cause in [
        ("ack", "must be JSON"),
        (b"\x80\x81", "must be JSON"),
        ("[" * 4000, "must be JSON"),
        ("[]", "JSON object"),
        (" " * 5000, "4096 bytes"),
        ({"command": "pause", "room": "attic"}, "this box watches: bedroom"),
        ({"command": "pause", "minuets": 5}, "minuets"),
        ('{"command": "pause", "minutes": NaN}', "finite"),
        ('{"command": "pause", "by": "\\ud800"}', "by"),
    ]:
        assert cause in send(subscriber, payload)["error"]
    subscriber.publish(COMMAND, b"x" * (2 << 20))  # the broker spares us this one
    assert send(subscriber, b'\xef\xbb\xbf{"command": " Resume"}\r\n') == {"ok": True}


def test_a_flood_is_dropped_with_one_warning_a_second(monkeypatch):
    inbox, refusals = CommandInbox(), []
    for now, count in [(100.0, 1000), (101.5, 1)]:
        monkeypatch.setattr(commands.time, "monotonic", lambda now=now: now)
        for _ in range(count):
            try:
                inbox.offer(b"{}", retained=False)
            except InputError as error:
                refusals.append(str(error))
    assert refusals == ["over 20 commands a second: the rest are dropped"] and inbox.dropped == 980


@pytest.mark.parametrize(
    "payload, good",
    [
        ({"command": "ack", "incident": "a", "by": "x", "id": "1"}, True),
        ({"command": "resolve", "incident": ["a", "b"]}, True),
        ({"command": "pause", "minutes": 0.5, "room": None}, True),
        ({"command": "resume", "room": "hall"}, True),
        ({"command": "drill"}, True),
        ({"command": "expect", "sign": "palm", "within_s": 3, "camera": "cab"}, True),
        ({"command": "ack"}, False),
        ({"command": "pause", "minutes": 0}, False),
        ({"command": "resume", "minutes": 1}, False),
        ({"command": "expect", "sign": "palm", "within_s": 3601}, False),
        ({"command": "reload"}, False),
    ],
)
def test_the_schema_and_the_parser_agree(payload, good):
    parsed = None
    with suppress(InputError):
        parsed = parse_command(payload)
    assert (parsed is not None) == validator("command").is_valid(payload) == good


def test_any_message_gets_a_well_formed_reply(tmp_path):
    box = simulated_box("box", tmp_path, MqttSettings(url=f"mqtt://127.0.0.1:{free_port()}"))

    @fuzz
    @given(st.binary() | (NEAR_COMMANDS | JSON).map(lambda value: json.dumps(value).encode()))
    def check(message):
        inbox = CommandInbox()
        with suppress(InputError, queue.Empty):
            inbox.offer(message, retained=False)
            validator("reply").validate(json.loads(encode(box.command(inbox.take(0), "mqtt"))))

    check()
    box.stop()


def test_the_documented_event_and_command_follow_their_schemas():
    page = (ROOT / "docs" / "mqtt.md").read_text()
    validator("events").validate(json.loads(re.findall(r"(?s)```json(.*?)```", page)[0]))
    validator("command").validate(json.loads(re.findall(r"-m '(.*)'", page)[0]))


def test_a_room_and_a_person_may_be_typed_in_any_way_that_looks_right(box, subscriber):
    box.set_rooms(["Küche"])
    for by, recorded in [("山田\u3000太郎\n", "山田 太郎"), ("", "mqtt")]:
        assert send(subscriber, {"command": "pause", "room": "Ku\u0308che", "by": by})["ok"]
        assert [(p["room"], p["by"]) for p in box.health()["pauses"]] == [("Küche", recorded)]
