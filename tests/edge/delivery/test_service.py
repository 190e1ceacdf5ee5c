"""The real Delivery against a real broker."""

import socket
import threading
import time
from contextlib import closing

import pytest

from benchmarks.faults.delivery_box import CAMERA
from benchmarks.faults.relay import Relay
from edge.delivery import link, sender, session
from edge.delivery.outbox import FILE_NAME
from edge.demo.broker import embedded_broker
from edge.errors import EdgewatchError
from edge.findings import Finding
from tests.support.common import wait_for
from tests.support.delivery import (
    COMMAND,
    check_schemas,
    keys_of,
    mqtt_problem,
    queued,
    raise_fall,
    running,
)
from tests.support.mosquitto import Mosquitto, Subscriber

both_versions = pytest.mark.parametrize("protocol", ["5", "3.1.1"])
ALL_BUT_EVENTS = "topic readwrite #\ntopic deny edgewatch/box/events\n"


@both_versions
def test_a_healthy_box_sends_its_events_and_nothing_else(tmp_path, broker, protocol):
    subscriber = broker.subscribe()
    with running(tmp_path, broker.url, mqtt={"protocol": protocol}) as box:
        raise_fall(box)
        raise_fall(box, state="end")
        wait_for(lambda: not queued(box) and subscriber.json("health"))
        assert (box.health()["mqtt"]["protocol"], mqtt_problem(box)) == (protocol, "")
    wait_for(lambda: subscriber.texts("status")[-1:] == ["offline"])
    assert [event["state"] for event in subscriber.json("events")] == ["start", "end"]
    assert subscriber.texts("status")[0] == "online"
    check_schemas(subscriber, "events", "state")
    late = broker.subscribe()
    assert wait_for(lambda: late.texts("status")) == ["offline"] and not late.events()


def test_default_settings_work_with_a_broker_that_has_only_3_1_1(tmp_path):
    with (
        embedded_broker() as port,
        closing(Subscriber(port, "edgewatch/#")) as subscriber,
        running(tmp_path, f"mqtt://127.0.0.1:{port}") as box,
    ):
        raise_fall(box)
        (start,) = wait_for(subscriber.events)
        subscriber.publish(COMMAND, {"command": "ack", "incident": start["incident"]})
        wait_for(lambda: subscriber.events(cause="acknowledged") and not queued(box))
        assert (box.health()["mqtt"]["protocol"], mqtt_problem(box)) == ("3.1.1", "")


def test_events_wait_through_a_restart_for_a_late_broker_and_its_later_subscriber(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sender, "SUBSCRIBER_GRACE_S", 60)
    raised = []
    with closing(Mosquitto(tmp_path)) as broker:
        with running(tmp_path, broker.url, on_event=raised.append) as box:
            for key in "123":
                raise_fall(box, key)
            wait_for(lambda: "cannot reach" in mqtt_problem(box))
        with running(tmp_path, broker.url) as box:
            broker.start()
            wait_for(lambda: box.health()["mqtt"]["connected"])
            subscriber = broker.subscribe()
            wait_for(lambda: len(subscriber.events(cause="resumed")) == 3)
    assert subscriber.events()[:3] == raised and not subscriber.events(type="fault")


def test_an_event_that_nobody_subscribes_to_leaves_in_the_end(tmp_path, broker, monkeypatch):
    monkeypatch.setattr(sender, "SUBSCRIBER_GRACE_S", 0.3)
    with running(tmp_path, broker.url) as box:
        raise_fall(box)
        assert wait_for(lambda: not queued(box))


def test_a_name_that_does_not_resolve_at_boot_is_tried_again(tmp_path, broker, monkeypatch):
    subscriber = broker.subscribe()

    def no_network(*_):
        raise OSError(-3, "Temporary failure in name resolution")

    monkeypatch.setattr("socket.getaddrinfo", no_network)
    with running(tmp_path, broker.url) as box:
        raise_fall(box)
        wait_for(lambda: "name resolution" in mqtt_problem(box))
        monkeypatch.undo()
        assert keys_of(wait_for(subscriber.events)) == ["1"]


def test_a_half_open_connection_is_replaced(tmp_path, broker):
    subscriber = broker.subscribe()
    with (
        closing(Relay(broker.port)) as relay,
        running(tmp_path, f"mqtt://127.0.0.1:{relay.port}", mqtt={"keepalive_s": 2}) as box,
    ):
        wait_for(lambda: subscriber.json("health"))
        relay.half_open("up", "down")
        raise_fall(box)
        assert keys_of(wait_for(subscriber.events)) == ["1"]
        wait_for(lambda: subscriber.texts("status")[-1] == "online")


def test_a_late_will_does_not_leave_a_running_box_offline(tmp_path, broker):
    subscriber = broker.subscribe()
    with running(tmp_path, broker.url):
        wait_for(lambda: subscriber.texts("status"))
        subscriber.publish("edgewatch/box/status", "offline", retain=True)
        assert wait_for(lambda: subscriber.texts("status")[-2:] == ["offline", "online"])


@both_versions
def test_a_denied_event_is_not_delivered_until_the_broker_relents(tmp_path, protocol, monkeypatch):
    monkeypatch.setattr(sender, "ECHO_TIMEOUT_S", 0.3)
    monkeypatch.setattr(sender, "RETRY_S", 0.1)
    with (
        Mosquitto(tmp_path, acl=ALL_BUT_EVENTS) as broker,
        running(tmp_path, broker.url, mqtt={"protocol": protocol}) as box,
    ):
        subscriber = broker.subscribe()
        for key in range(25):
            raise_fall(box, key)
        wait_for(lambda: "ACL" in mqtt_problem(box))
        wait_for(lambda: any(health["mqtt"]["problem"] for health in subscriber.json("health")))
        assert queued(box) == 25
        broker.set_acl("topic readwrite #\n")
        wait_for(lambda: not queued(box) and len(subscriber.events()) == 25)
        assert not mqtt_problem(box)


@both_versions
def test_a_refused_event_does_not_block_those_behind_it(tmp_path, protocol):
    with Mosquitto(tmp_path, extra="message_size_limit 3000") as broker:
        subscriber = broker.subscribe()
        with running(tmp_path, broker.url, mqtt={"protocol": protocol}) as box:
            box.report(
                CAMERA, Finding("gesture", "moment", time.monotonic(), detail={"x": "x" * 4000})
            )
            raise_fall(box)
            assert keys_of(wait_for(subscriber.events)) == ["1"]
            wait_for(lambda: queued(box) == 1)


def test_denied_discovery_is_named_and_holds_nothing_up(tmp_path):
    with Mosquitto(tmp_path, acl="topic readwrite edgewatch/#\n") as broker:
        subscriber = broker.subscribe()
        with running(tmp_path, broker.url) as box:
            raise_fall(box)
            wait_for(subscriber.events)
            assert wait_for(lambda: "homeassistant/device/box/config" in mqtt_problem(box))


def test_a_broker_that_hangs_up_on_discovery_is_spared_it(tmp_path, broker, monkeypatch):
    subscriber, publish = broker.subscribe(), session.Session._publish

    def hang_up_on_discovery(self, topic, *rest):
        if topic.startswith("homeassistant/"):
            self.client.socket().shutdown(socket.SHUT_RDWR)
        publish(self, topic, *rest)

    monkeypatch.setattr(session.Session, "_publish", hang_up_on_discovery)
    with running(tmp_path, broker.url) as box:
        wait_for(lambda: "discovery" in mqtt_problem(box))
        raise_fall(box)
        assert wait_for(subscriber.events) and box.health()["mqtt"]["connected"]


@pytest.mark.parametrize(
    "place, cause", [(f"{FILE_NAME}/x", "cannot write"), (FILE_NAME, "damaged-1")]
)
def test_alarms_go_out_past_an_unusable_disk_or_file(tmp_path, broker, place, cause):
    (tmp_path / place).parent.mkdir(exist_ok=True)
    (tmp_path / place).write_bytes(b"noise" * 999)
    subscriber = broker.subscribe()
    with running(tmp_path, broker.url) as box:
        raise_fall(box)
        wait_for(lambda: subscriber.events(type="fall"))
        assert cause in wait_for(lambda: subscriber.events(type="fault"))[0]["reason"]
        assert [finding.type for _, finding in box.open_findings()] == ["fall"]
        assert len(box.health()["incidents"]) == 2


def test_a_full_outbox_is_a_fault_and_keeps_the_alarm(tmp_path, broker):
    subscriber = broker.subscribe()
    broker.stop()
    with running(tmp_path, broker.url, mqtt={"outbox_events": 100}) as box:
        raise_fall(box)
        box.report(CAMERA, *[Finding("activity", "moment", time.monotonic())] * 300)
        wait_for(lambda: len(box.health()["incidents"]) == 2)
        assert queued(box) <= 100
        broker.start()
        wait_for(lambda: subscriber.events(type="fault", state="end"))
    assert subscriber.events()[0]["type"] == "fall"


def test_an_idle_box_leaves_the_disk_alone(tmp_path, broker):
    subscriber = broker.subscribe()
    with running(tmp_path / "state", broker.url, mqtt={"health_s": 0.5}) as box:
        raise_fall(box, state="moment")
        wait_for(lambda: not queued(box))
        box._outbox.flush()  # it takes the lock, so the removal has been counted
        wait_for(lambda: box._outbox._saved_revision == box._outbox._revision)
        written = {path: path.stat().st_mtime_ns for path in (tmp_path / "state").iterdir()}
        heard = len(subscriber.json("health"))
        wait_for(lambda: len(subscriber.json("health")) > heard + 2)
        assert written == {path: path.stat().st_mtime_ns for path in (tmp_path / "state").iterdir()}


def test_two_boxes_with_one_name_are_noticed_and_both_heard(tmp_path, broker):
    subscriber = broker.subscribe()
    with running(tmp_path / "a", broker.url) as one, running(tmp_path / "b", broker.url) as two:
        wait_for(lambda: len(subscriber.events(type="fault")) == 2)
        raise_fall(one, "a")
        raise_fall(two, "b")
        wait_for(lambda: len(subscriber.events(type="fall")) == 2)
    assert "also named 'box'" in subscriber.events()[0]["reason"]


def test_a_namesakes_fault_outlives_a_restart_and_ends_with_a_new_name(tmp_path, broker):
    subscriber = broker.subscribe()
    with running(tmp_path / "a", broker.url), running(tmp_path / "b", broker.url):
        wait_for(lambda: len(subscriber.events(type="fault")) == 2)
    with running(tmp_path / "b", broker.url) as twin:
        wait_for(lambda: subscriber.events(cause="resumed") and twin._health_at)
        assert twin.health()["incidents"]
    with running(tmp_path / "b", broker.url, device="renamed") as renamed:
        wait_for(lambda: subscriber.events(device="renamed", type="fault", state="end"))
        assert not renamed.health()["incidents"]


def test_a_second_service_in_one_folder_is_refused(tmp_path, broker):
    with (
        running(tmp_path, broker.url),
        pytest.raises(EdgewatchError, match="already running"),
        running(tmp_path, broker.url),
    ):
        pass


def test_a_name_stays_one_level_of_a_topic(tmp_path, broker):
    subscriber = broker.subscribe("edgewatch/+/events")
    with running(tmp_path, broker.url, device="病房/+#%2F") as box:
        raise_fall(box)
        assert wait_for(subscriber.events)[0]["device"] == "病房/+#%2F"
    assert subscriber.messages[0].topic == "edgewatch/病房%2F%2B%23%252F/events"


def test_a_failing_listener_costs_no_event(tmp_path, broker):
    subscriber = broker.subscribe()
    with running(tmp_path, broker.url, on_event=lambda _: 1 / 0) as box:
        raise_fall(box)
        assert wait_for(subscriber.events)


@pytest.mark.parametrize("stuck", [False, True])
def test_a_dead_or_stuck_thread_is_replaced(tmp_path, broker, monkeypatch, stuck):
    subscriber, freed, note_answer = (
        broker.subscribe(),
        threading.Event(),
        session.Session._note_answer,
    )

    def fail_once(*_):
        monkeypatch.setattr(session.Session, "_note_answer", note_answer)
        return freed.wait() if stuck else 1 / 0

    monkeypatch.setattr(session.Session, "_note_answer", fail_once)
    monkeypatch.setattr(link, "STUCK_S", 1.0)
    with running(tmp_path, broker.url) as box:
        wait_for(lambda: box.health()["mqtt"]["restarts"])
        raise_fall(box)
        assert wait_for(subscriber.events)
    freed.set()


@pytest.mark.parametrize("stuck", [False, True])
def test_a_thread_that_always_fails_starves_its_heartbeat(tmp_path, broker, monkeypatch, stuck):
    freed = threading.Event()
    monkeypatch.setattr(link, "connect", lambda *_, **__: (stuck and freed.wait(), 1 / 0))
    monkeypatch.setattr(link, "STUCK_S", 0.3)
    with running(tmp_path, broker.url) as box:
        wait_for(lambda: any(each.stalled for each in box.heartbeats if each.name == "mqtt"))
        wait_for(lambda: "MQTT thread" in mqtt_problem(box))
    freed.set()
