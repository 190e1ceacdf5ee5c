import json
import random
from collections import defaultdict
from datetime import datetime, timezone

import numpy as np
import pytest

from edge.delivery.incidents import Incidents
from edge.delivery.settings import AlarmSettings
from edge.errors import InputError
from edge.findings import Finding, Origin
from tests.support.delivery import validator

CAMERA = Origin("bedroom", "ceiling", "camera")
DOOR = Origin("bedroom", "door", "camera")
PIR = Origin("bedroom", "node", "pir")
HALL = Origin("hall", "hall", "camera")


class Timeline:
    def __init__(self, **settings):
        self.settings = AlarmSettings(**settings)
        self.events, self.released, self.kept = [], [], {}
        self.restart(0)

    def restart(self, now, rooms=(), late=False):
        self.incidents = Incidents(
            "box",
            self.events.append,
            lambda at: datetime.fromtimestamp(at, timezone.utc),
            self.settings,
            keep=lambda key, record: self.kept.update({key: json.dumps(record)}),
            release=lambda origin, _: self.released.append(origin),
        )
        records = filter(None, map(json.loads, list(self.kept.values())))
        self.incidents.restore(records, now, rooms, late)

    def say(self, origin, state, at, key="1", kind="fall", **fields):
        usual = {"severity": "warning" if origin is PIR else "critical", "confidence": 0.6}
        self.incidents.report(origin, Finding(kind, state, at, key, **usual | fields))
        return self.events[-1] if self.events else None

    def wait(self, since, until):
        for now in range(since, until + 1):
            self.incidents.tick(now)

    def column(self, field):
        return [event[field] for event in self.events]


@pytest.fixture
def room():
    return Timeline()


def test_an_incident_has_one_start_and_one_end(room):
    room.say(CAMERA, "end", 0)
    room.say(CAMERA, "update", 0)
    room.say(CAMERA, "start", 1.5)
    room.say(CAMERA, "start", 2)
    room.say(CAMERA, "end", 9, detail={"reason": "got up"})
    room.say(CAMERA, "end", 10)
    assert room.column("state") == ["start", "end"]
    assert room.column("time") == ["1970-01-01T00:00:01.500Z", "1970-01-01T00:00:09.000Z"]
    assert room.events[-1]["reason"] == "got up"
    assert len(set(room.column("incident"))) == 1 and len(set(room.column("id"))) == 2


def test_a_moment_is_never_left_open(room):
    room.say(CAMERA, "moment", 0, kind="gesture")
    room.say(CAMERA, "moment", 1, kind="gesture")
    assert room.column("state") == ["start", "start"] and not room.incidents.describe()


def test_it_repeats_and_escalates_until_acknowledged_and_then_stays_open(room):
    incident = room.say(CAMERA, "start", 0, kind="down", severity="warning")["incident"]
    room.wait(0, 125)
    assert room.column("cause") == ["detected", "repeat", "repeat", "repeat", "escalated"]
    assert room.column("severity")[-2:] == ["warning", "critical"]
    room.incidents.acknowledge(incident, "night nurse", 126)
    room.incidents.acknowledge(incident, "someone else", 127)
    room.wait(127, 4000)
    assert room.column("cause")[5:] == ["acknowledged"]
    assert room.incidents.describe()[0]["acknowledged_by"] == "night nurse"


def test_faults_are_repeated_seldom_and_routine_incidents_never(room):
    room.say(CAMERA, "start", 0, kind="fault", severity="warning")
    room.say(PIR, "start", 0, kind="presence", severity="info")
    room.wait(0, 3600)
    assert room.column("type") == ["fault", "presence", "fault", "fault"]


def test_resolving_ends_it_and_tells_each_sensor(room):
    room.say(CAMERA, "start", 0)
    room.incidents.resolve(room.say(PIR, "start", 3)["incident"], "carer", 9)
    assert (room.events[-1]["state"], room.events[-1]["by"]) == ("end", "carer")
    assert room.released == [CAMERA, PIR] and not room.incidents.open_findings()


def test_a_restart_keeps_the_incident_its_escalation_and_its_acknowledgement(room):
    waiting = room.say(CAMERA, "start", 1000, key="a")
    room.incidents.acknowledge(room.say(CAMERA, "start", 1000, key="b")["incident"], "carer", 1001)
    room.wait(1000, 1095)
    room.events.clear()
    room.restart(0)
    room.say(CAMERA, "start", 1, key="a")
    room.wait(0, 40)
    assert room.column("cause") == ["resumed", "resumed", "escalated"]
    assert room.events[-1]["incident"] == waiting["incident"]
    assert room.events[-1]["started"] == waiting["time"]


@pytest.mark.parametrize("first, second", [(CAMERA, PIR), (PIR, CAMERA)])
def test_camera_and_pir_agree_on_one_incident(room, first, second):
    room.say(first, "start", 0)
    fused = room.say(second, "start", 5)
    assert room.column("state") == ["start", "update"]
    assert [each["source"] for each in fused["evidence"]] == [first.source, second.source]
    assert (fused["severity"], fused["confidence"]) == ("critical", 0.84)


def test_pir_never_vetoes_the_camera(room):
    room.say(CAMERA, "start", 0)
    room.say(PIR, "start", 2, confidence=0.0)
    after = room.say(PIR, "end", 8)
    assert (after["state"], after["severity"], after["confidence"]) == ("update", "critical", 0.6)


def test_the_camera_seeing_them_rise_ends_it_for_the_pir_too(room):
    room.say(PIR, "start", 0)
    room.say(CAMERA, "start", 1)
    assert room.say(CAMERA, "end", 8)["state"] == "end" and room.released == [PIR]


def test_pir_carries_on_beside_a_blind_camera_and_stays_a_warning(room):
    room.say(CAMERA, "start", 0, kind="fault", severity="warning")
    room.say(PIR, "start", 10)
    room.wait(10, 600)
    assert set(room.column("severity")) == {"warning"} and room.events[-1]["escalation"] == 4


def test_two_people_down_are_not_lost_in_each_other(room):
    one = room.say(CAMERA, "start", 0, key="1")["incident"]
    two = room.say(CAMERA, "start", 4, key="2")["incident"]
    assert room.say(DOOR, "start", 3.5, key="7")["incident"] == two
    room.incidents.acknowledge(two, "carer", 6)
    room.say(CAMERA, "end", 7, key="2")
    room.say(DOOR, "end", 7, key="7")
    room.wait(7, 30)
    assert (room.events[-1]["incident"], room.events[-1]["cause"]) == (one, "repeat")


def test_what_one_camera_still_sees_outlasts_what_another_saw_end(room):
    room.say(CAMERA, "start", 0)
    room.say(DOOR, "start", 1)
    assert room.say(CAMERA, "end", 5)["state"] == "update"


@pytest.mark.parametrize("origin, at", [(HALL, 1), (DOOR, 21), (PIR, 21)])
def test_another_room_or_a_later_fall_is_another_incident(room, origin, at):
    room.say(CAMERA, "start", 0)
    assert room.say(origin, "start", at)["state"] == "start"


@pytest.mark.parametrize("origin", [DOOR, CAMERA])
def test_a_new_sighting_undoes_an_acknowledgement(room, origin):
    room.incidents.acknowledge(room.say(CAMERA, "start", 0)["incident"], "carer", 1)
    assert not room.say(origin, "start", 5, confidence=0.9)["acknowledged"]
    room.wait(5, 35)
    assert room.events[-1]["cause"] == "repeat"


def test_a_pause_is_capped_and_whoever_is_still_down_is_raised_when_it_expires():
    room = Timeline(max_pause_minutes=1)
    assert room.incidents.pauses.begin("bedroom", 600, "carer", 0) == 1
    room.say(CAMERA, "start", 5, key="gets up")
    room.say(CAMERA, "end", 9, key="gets up")
    room.say(CAMERA, "start", 10, key="stays")
    room.wait(0, 59)
    assert not room.events and not room.incidents.describe()
    room.wait(60, 60)
    assert room.column("cause") == ["unpaused"] and not room.incidents.pauses.active(60)


def test_a_pause_spares_faults_open_alarms_other_rooms_and_what_was_asked_for(room):
    room.say(CAMERA, "start", 0)
    room.incidents.pauses.begin("bedroom", 10, "carer", 1)
    room.say(CAMERA, "start", 2, kind="fault")
    room.say(HALL, "start", 3)
    room.incidents.drill("bedroom", "installer", 4)
    room.say(CAMERA, "moment", 4, kind="gesture")
    room.say(CAMERA, "moment", 4, kind="gesture", detail={"request": "an answer to expect"})
    room.wait(4, 30)
    assert room.column("cause") == ["detected"] * 5 + ["repeat"]


def test_a_restart_ends_a_pause_and_raises_what_it_held(room):
    room.incidents.pauses.begin(None, 10, "carer", 0)
    room.say(CAMERA, "start", 5)
    room.restart(0)
    room.wait(0, 0)
    assert room.column("state") == ["start"]


def test_pauses_can_be_forbidden():
    with pytest.raises(InputError, match="max_pause_minutes"):
        Timeline(max_pause_minutes=0).incidents.pauses.begin(None, 1, "carer", 0)


def test_a_drill_is_marked_ends_by_itself_and_swallows_no_real_fall(room):
    room.incidents.drill("bedroom", "installer", 0)
    real = room.say(CAMERA, "start", 1)
    room.wait(1, 60)
    assert (real["state"], real["drill"]) == ("start", False)
    assert [e["state"] for e in room.events if e["drill"]] == ["start", "update", "end"]


def test_numpy_values_and_nan_become_strict_json(room):
    detail = {"box": np.float32([0.5, 1]), "speed": float("nan")}
    event = room.say(CAMERA, "start", np.float32(1), confidence=np.float32(1.2), detail=detail)
    assert json.loads(json.dumps(event, allow_nan=False))["confidence"] == 1
    assert event["detail"] == {"box": [0.5, 1], "speed": None}


@pytest.mark.parametrize("seed", range(8))
def test_any_history_gives_well_formed_incidents_and_keeps_what_a_camera_sees(seed):
    rng, room, seen = random.Random(seed), Timeline(max_pause_minutes=1), set()
    for now in range(0, 900, 3):
        origin, key = rng.choice([CAMERA, DOOR, PIR, HALL]), rng.choice("12")
        kind, state = rng.choice(["fall", "down"]), rng.choice(["start", "update", "end"])
        room.say(origin, state, now, key, kind, confidence=rng.random())
        if origin is not PIR and state != "update":
            (seen.add if state == "start" else seen.discard)((origin, kind, key))
        if rng.random() < 0.03:
            room.restart(now)
        elif rng.random() < 0.02:
            room.incidents.pauses.begin(None, 1, "carer", now)
        room.incidents.tick(now)
        assert seen <= {(o, f.type, f.key) for o, f in room.incidents.open_findings()}
    stories = defaultdict(str)
    for event in room.events:
        stories[event["incident"]] += event["state"][0]
    assert all(story.rstrip("e").rstrip("u") == "s" for story in stories.values())
    assert all(story.count("e") <= 1 for story in stories.values())
    for event in room.events[::10]:
        validator("events").validate(event)


@pytest.mark.parametrize(("restart", "state"), [(5, "update"), (3600, "start")])
def test_a_restart_does_not_let_an_old_acknowledged_fall_swallow_a_new_one(room, restart, state):
    room.incidents.acknowledge(room.say(CAMERA, "start", 0)["incident"], "nurse", 1)
    room.restart(restart)
    assert room.say(PIR, "start", restart + 8)["state"] == state


def test_an_incident_resumes_in_its_room_however_that_is_spelled_now(room):
    room.say(Origin("Ku\u0308che", "door", "camera"), "start", 0)
    room.restart(5, rooms=["Küche"])
    assert room.say(Origin("Küche", "door", "camera"), "end", 9)["state"] == "end"


def test_a_fall_from_a_late_disk_is_not_taken_for_a_new_one_with_its_track_id(room):
    old = room.say(CAMERA, "start", 0)
    room.restart(1, late=True)
    room.say(CAMERA, "start", 2)
    room.say(CAMERA, "end", 3)
    assert room.column("cause") == ["detected", "resumed", "detected", "cleared"]
    assert [each["incident"] for each in room.incidents.describe()] == [old["incident"]]
