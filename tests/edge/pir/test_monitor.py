import json
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError

from edge.findings import Finding, Origin
from edge.pir.classifier import Classifier
from edge.pir.link import decoder_for
from edge.pir.monitor import Monitor
from edge.pir.protocols.packets import Packet
from edge.pir.replay import replay_counts
from edge.pir.settings import PirSettings
from edge.pir.simulator.radio import BATCH_S, transmissions
from edge.pir.simulator.scenes import FIRST_STRANGER, simulate
from tests.support.pir import simulated_empty_room, simulated_walk

FALL = [(1, "walk"), (6, "still"), (12, "fall")]


@pytest.fixture(scope="module")
def classifier():
    return Classifier("pir")


def make(nodes=None, classifier=None, **options):
    settings = PirSettings(port="unused", protocol="xbee", nodes=nodes or {}, **options)
    return Monitor(settings, "home", 0, classifier)


def play(monitor, signals, start=0, wire="xbee", loss=0):
    decoder, found = decoder_for("xbee", Counter()), []
    signals = signals if isinstance(signals, dict) else {"": signals}
    for number, data in enumerate(transmissions(wire, signals, loss)):
        now = start + number * BATCH_S
        found += [each for packet in decoder.feed(data) for each in monitor.receive(packet, now)]
        found += monitor.tick(now)
    return found


def story(found, *types):
    findings = [each[1] if isinstance(each, tuple) else each for each in found]
    return [f"{f.type} {f.state}" for f in findings if not types or f.type in types]


@pytest.mark.parametrize("seed", range(6))
def test_someone_already_walking_is_reported_within_five_seconds(seed):
    first = next(replay_counts(simulated_walk(12, seed)[:, 400:], None))
    assert (first.type, first.state) == ("presence", "start")
    assert first.at <= 5


@pytest.mark.parametrize("seed", range(6))
def test_an_empty_room_gives_nothing_and_never_reaches_the_classifier(seed):
    counts = simulated_empty_room(60, seed)
    counts[:, [0, 700, 701, 2000]] = [5, 9, 4000, 0]  # garbled samples
    assert list(replay_counts(counts, classifier=object())) == []


def test_the_noise_floor_is_followed():
    draught = 40 * np.sin(np.arange(40_000) / 20) + np.random.default_rng(0).normal(0, 0.5, 40_000)
    counts = 512 + draught * np.linspace(0.3, 0.9, 40_000)
    assert np.ptp(counts[-200:]) > 0.1 * 512
    assert list(replay_counts(counts[None], None)) == []


def test_presence_outlasts_minutes_of_walking_and_then_ends():
    start, end = replay_counts(simulate([(0, "walk"), (400, "leave")], 450), None)
    assert (start.state, end.state) == ("start", "end")
    assert 430 < end.at < 445


@pytest.mark.parametrize(("wire", "loss"), [("xbee", 0), ("xbee", 0.05), ("xbee-io", 0)])
def test_a_fall_stays_open_until_someone_walks(classifier, wire, loss):
    monitor = make(classifier=classifier)
    counts = simulate([*FALL, (70, "walk")], 90, FIRST_STRANGER)
    falls = [f for _, f in play(monitor, counts, wire=wire, loss=loss) if f.type == "fall"]
    assert story(falls) == ["fall start", "fall end"]
    assert falls[0].at == pytest.approx(13, abs=2)
    assert falls[0].severity == "warning"
    assert falls[1].at > 70
    assert (monitor.health()["pir"]["lost"] > 0) == (loss > 0)


def test_a_model_that_saw_real_falls_raises_critical_ones():
    taught = Classifier("pir")
    taught.simulated = False
    findings = replay_counts(simulate(FALL, 20, FIRST_STRANGER), taught)
    assert [f.severity for f in findings if f.type == "fall"] == ["critical"]


def test_activities_are_told_in_order(classifier):
    script = [(1, "walk"), (9, "still"), (10, "sit"), (22, "stand")]
    findings = replay_counts(simulate(script, 30, FIRST_STRANGER), classifier)
    assert [f.detail["activity"] for f in findings if f.type == "activity"] == [
        "walk",
        "sit",
        "stand",
    ]


def test_rooms_share_a_coordinator_and_a_room_may_have_a_node_for_each_sensor(classifier):
    nodes = {
        "bath-rings": {"address": "0x00a1", "room": "bath"},
        "bath-sectors": {"address": "00:00:00:00:00:00:00:a2", "room": "bath"},
        "hall": {"address": "00A3"},
        "loft": {"address": "00A4", "room": "loft"},
    }
    monitor, fall = make(nodes, classifier), simulate(FALL, 20, FIRST_STRANGER)
    signals = {"00A1": fall[:1], "00A2": fall[1:], "00A3": simulated_empty_room(20), "0BAD": fall}
    found = [(o.room, f.type) for o, f in play(monitor, signals) if f.type != "activity"]
    assert found == [("bath", "presence"), ("loft", "fault"), ("bath", "fall")]
    assert monitor.health()["hall"]["room"] == "home"
    assert [name for name, node in monitor.health().items() if not node["sees_falls"]] == ["loft"]
    assert list(monitor.unlisted) == ["0000000000000BAD"]


def test_without_tables_a_second_node_is_not_mixed_into_the_first():
    monitor = make()
    assert play(monitor, {"0001": simulated_empty_room(), "0002": simulated_walk()}) == []
    assert list(monitor.unlisted) == ["0000000000000002"]
    assert story(play(monitor, {"0002": simulated_walk()}, start=12)) == ["fault start"]


def test_a_short_stir_does_not_end_a_fall():
    walks = SimpleNamespace(simulated=True, scores=lambda _: {"walk": 1.0})
    monitor, counts = make(classifier=walks), np.random.default_rng(0).normal(512, 3, (2, 3000))
    monitor.resume(Origin("home", "pir", "pir"), Finding("fall", "start", 0))
    counts[:, 1000:1600] += 300 * np.sin(np.arange(600) / 15)
    assert story(play(monitor, counts.astype(int)), "fall", "activity") == ["activity moment"]


@pytest.mark.parametrize(
    ("stuck", "word"),
    [([512], "flat"), ([0, 3], "railed"), ([1023, 1020], "railed"), ([700, 708], "railed")],
)
def test_a_stuck_sensor_is_a_fault_until_it_recovers_and_never_a_fall(classifier, stuck, word):
    counts = np.random.default_rng(0).normal(512, 3, (2, 6000)).round()
    counts[1, 2000:4000] = np.resize(stuck, 2000)
    findings = list(replay_counts(counts, classifier))
    start, end = (f for f in findings if f.type in ("fault", "fall"))
    assert f"sensor 2 is {word}" in start.detail["reason"]
    assert (start.type, end.state) == ("fault", "end")
    assert start.at < 20 + 15
    assert 40 <= end.at < 45


def test_silence_is_a_fault_and_does_not_end_presence():
    monitor = make(presence_hold_s=5)
    play(monitor, simulated_walk(8))
    assert story(monitor.tick(15)) == []
    assert story(monitor.tick(19) + monitor.tick(500)) == ["fault start"]
    assert story(play(monitor, simulated_walk(4), start=501)) == ["fault end"]


def test_a_fault_that_was_resolved_but_not_mended_starts_again():
    monitor = make()
    (fault,) = monitor.tick(11)
    monitor.release(*fault)
    assert story(monitor.tick(12)) == ["fault start"]


def test_presence_that_was_resolved_starts_again_while_someone_moves():
    monitor = make()
    (presence,) = play(monitor, simulated_walk(8))
    monitor.release(*presence)
    assert story(play(monitor, simulated_walk(8), start=8)) == ["presence start"]


def test_a_node_heard_before_its_long_address_is_known_does_not_stay_unlisted():
    monitor = make({"bath": {"address": "00124B0001020304"}})
    monitor.receive(Packet([(1, 2)], "", "1234"), 0)
    assert list(monitor.unlisted) == ["1234"]
    monitor.receive(Packet([(1, 2)], "00124B0001020304", "1234"), 0.2)
    assert not monitor.unlisted


@pytest.mark.parametrize("seed", range(8))
def test_any_run_of_packets_is_survived(classifier, seed):
    rng, now, counter = random.Random(seed), 0.0, 0
    monitor = make({name: {"address": f"000{name}"} for name in "123"[: seed % 4]}, classifier)
    for _ in range(20):
        shape, address = (rng.choice([1, 15]), rng.choice([1, 2])), f"000{rng.randrange(4)}"
        rate_hz, step_s = rng.choice([None, 20, 100, 255]), rng.choice([0, 0.15, 0.15, 20])
        for _ in range(rng.choice([1, 3, 30])):
            now += step_s
            counter = (counter + rng.choice([shape[0]] * 20 + [0, -15, 500, 40_000])) % 65536
            samples = np.reshape(rng.choices([0, 500, 520, 65535], k=np.prod(shape)), shape)
            sequence = {"counter": counter, "rate_hz": rate_hz} if rate_hz else {}
            found = monitor.receive(Packet(samples.tolist(), address, **sequence), now)
            assert all(f.at <= now and 0 <= f.confidence <= 1 for _, f in found + monitor.tick(now))
        json.dumps(monitor.health(), allow_nan=False)


def test_what_was_open_before_a_restart_ends_only_on_evidence(classifier):
    monitor, origin = make(classifier=classifier, presence_hold_s=5), Origin("home", "pir", "pir")
    for kind in ("presence", "fall", "fault"):
        assert monitor.resume(origin, Finding(kind, "start", 0, detail={"reason": "as before"}))
    assert not monitor.resume(Origin("home", "gone", "pir"), Finding("presence", "start", 0))
    assert monitor.tick(0.5) + monitor.tick(4) == []
    assert story(play(monitor, simulated_empty_room(8), start=5)) == ["fault end", "presence end"]
    assert story(play(monitor, simulated_walk(20), start=13), "fall") == ["fall end"]


@pytest.mark.parametrize(
    ("addresses", "message"), [(["bath"], "hexadecimal"), (["00a1", "0x00A1"], "same address")]
)
def test_bad_addresses_are_refused(addresses, message):
    with pytest.raises(ValidationError, match=message):
        make({f"node-{n}": {"address": address} for n, address in enumerate(addresses)})


@pytest.mark.parametrize(("flat", "told"), [(True, []), (False, ["fault end"])])
def test_a_restart_does_not_pass_a_stuck_sensor_as_mended(flat, told):
    counts = simulated_empty_room(45)
    broken = np.vstack([counts[0], np.full_like(counts[0], 700)])
    (fault,) = play(make(), broken[:, :1500])
    monitor = make()
    monitor.resume(*fault)
    assert story(play(monitor, broken if flat else counts)) == told


def test_a_restart_does_not_pass_a_racing_node_as_mended():
    def race(monitor):
        for number, samples in enumerate(np.split(simulated_empty_room(105).T, 700)):
            monitor.receive(Packet(samples.tolist(), counter=15 * number, rate_hz=100), number / 20)
            yield from monitor.tick(number / 20)

    (fault,) = race(make())
    monitor = make()
    monitor.resume(*fault)
    assert story(race(monitor)) == []
