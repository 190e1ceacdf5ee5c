import random

import numpy as np
import pytest

from edge.pir.node import Node
from edge.pir.protocols.packets import Packet
from edge.pir.settings import WatchSettings
from edge.pir.windows import WINDOW


def batch(number, first=0, boot=0):
    """Fifteen samples of a ramp, in which any sample out of place shows."""
    samples = [(tick, 2 * tick) for tick in range(15 * number, 15 * number + 15)]
    return Packet(samples, counter=(first + 15 * number) % 65536, boot=boot, rate_hz=100)


def fed(timed_packets, **settings):
    node = Node("n", WatchSettings(**settings), 0)
    for now, packet in timed_packets:
        list(node.receive(packet, now))
    return node


def in_step(packets):
    return fed((0.15 * index, packet) for index, packet in enumerate(packets))


def window(node):
    return node.window(node.signal_end, WINDOW)


def is_ramp(counts):
    return np.allclose(np.diff(counts), [[1], [2]], atol=0.01)


def troubles(node):
    return {key: count for key, count in node.counts.items() if count and key != "samples"}


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ([20, 21, 22, 23, 24, 25], {}),
        ([20, 22, 23, 24, 25], {"lost": 15}),
        ([20, 24, 25], {"lost": 45}),
        ([20, 20, 21, 22, 21, 23, 24, 25], {"duplicates": 2}),
        ([20, 22, 23, 21, 24, 25], {"reordered": 1}),
        ([21, 22, 23, 24, 25, 20], {"lost": 15, "late": 1}),
    ],
)
@pytest.mark.parametrize("first", [0, 65536 - 15 * 22 - 4])  # the second wraps amid the trouble
def test_trouble_is_mended_and_counted(order, expected, first):
    node = in_step(batch(number, first) for number in [*range(20), *order, *range(26, 50)])
    assert troubles(node) == expected
    assert is_ramp(window(node))


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_mild_trouble_gives_the_signal_back(seed):
    rng = random.Random(seed)
    kept = [number for number in range(1, 100) if number % 3 or rng.random() > 0.2]
    sent = [0, *sorted(kept + rng.sample(kept, 9), key=lambda n: n + rng.uniform(0, 2)), 100, 101]
    node = fed((0.1 * index, batch(number, 65000)) for index, number in enumerate(sent))
    list(node.tick(99))
    assert is_ramp(window(node))
    assert troubles(node)["duplicates"] == 9
    assert node.counts["lost"] == 15 * (99 - len(kept))


def test_no_window_spans_a_long_gap():
    numbers = [*range(50), *range(55, 110)]
    assert window(in_step(map(batch, numbers[:85]))) is None
    node = in_step(map(batch, numbers))
    assert troubles(node) == {"lost": 75, "long_gaps": 1}
    assert is_ramp(window(node))


def test_a_link_that_loses_half_is_not_classified_and_becomes_a_problem():
    node = fed((0.15 * number, batch(number)) for number in range(0, 500, 2))
    assert window(node) is None
    assert node.problem[0] == "lossy"


@pytest.mark.parametrize(("first", "boot"), [(0, 1), (900, 1), (0, 0), (30000, 0)])
def test_a_reboot_starts_afresh(first, boot):
    before, after = map(batch, range(60)), [batch(number, first, boot) for number in range(45)]
    node = in_step([*before, *after])
    assert (node.counts["reboots"], node.counts["lost"], node.counts["duplicates"]) == (1, 0, 0)
    assert is_ramp(window(node))


def test_a_straggler_from_before_a_reboot_is_no_second_reboot():
    node = in_step([batch(50), batch(0, boot=1), batch(51), batch(1, boot=1)])
    assert (node.counts["reboots"], node.counts["late"]) == (1, 1)


def unsequenced(rate_hz, seconds, burst=1, start=0):
    for first in range(round(start * rate_hz), round(seconds * rate_hz), burst):
        ticks = np.arange(first, first + burst) * 100 / rate_hz
        yield (first + burst) / rate_hz, Packet([(tick, 2 * tick) for tick in ticks])


@pytest.mark.parametrize(("rate_hz", "burst"), [(100, 1), (100, 200), (50, 5), (20, 1), (10, 1)])
def test_slower_and_bursty_sources_come_out_at_100_hz(rate_hz, burst):
    node = fed(unsequenced(rate_hz, 20, burst))
    assert node.rate_hz == pytest.approx(rate_hz, rel=0.01)
    assert is_ramp(window(node))


def test_a_faster_source_needs_its_rate_stated():
    assert is_ramp(window(fed(unsequenced(250, 8, 5), rate_hz=250)))


def test_a_pause_in_plain_lines_is_a_gap():
    node = fed([*unsequenced(100, 8, 5), *unsequenced(100, 14, 5, start=10)])
    assert (node.counts["long_gaps"], node.rate_hz, window(node)) == (1, 100, None)


def test_the_backlogs_of_repeated_stalls_leave_a_stated_rate_alone():
    stalled = [(max(t, t // 15 * 15 + 1.7), packet) for t, packet in unsequenced(100, 120, 10)]
    assert fed(stalled, rate_hz=100).rate_hz == 100


def test_a_line_cut_short_does_not_change_the_number_of_sensors():
    packets = list(unsequenced(100, 8))
    packets[0] = packets[0][0], Packet([(8,)])
    packets[500] = packets[500][0], Packet([(8,)])
    node = fed(packets)
    assert window(node).shape == (2, WINDOW)


def test_gaps_that_leave_too_few_windows_for_a_fall_are_a_problem():
    node = fed((0.15 * number, batch(number)) for number in range(500) if number % 50 > 4)
    assert node.problem[0] == "lossy"


@pytest.mark.parametrize(("rate_hz", "burst"), [(500, 50), (2, 1)])
def test_a_rate_that_hides_falls_is_a_problem(rate_hz, burst):
    assert fed(unsequenced(rate_hz, 40, burst)).problem[0] == "rate"


def test_losing_a_column_for_good_is_a_problem():
    node = fed([*unsequenced(100, 2, 10), (3, Packet([(tick,) for tick in range(100)]))])
    assert "no longer sent" in node.problem[1]


@pytest.mark.parametrize(
    ("period_s", "packet"),
    [
        (5, lambda n: Packet([(n, n)])),  # an XBee left at a slow sample rate
        (1.2, lambda n: Packet([(n, n)], counter=n)),
        (5, batch),  # its timer runs slow
        (5, lambda n: batch(0, boot=n)),  # it keeps restarting
        (0.15, lambda n: batch(n, first=-14 * n)),  # it counts packets, not samples
    ],
)
def test_a_trickle_that_is_never_silent_and_never_enough_is_a_problem(period_s, packet):
    node = fed((period_s * n, packet(n)) for n in range(round(45 / period_s)))
    assert node.problem[0] == "lossy"


def test_a_node_that_was_away_for_an_hour_is_not_lossy():
    node = fed((0.15 * n + 3600 * (n >= 60), batch(n, boot=n // 60)) for n in range(95))
    assert node.problem is None


@pytest.mark.parametrize("true_hz", [55, 80, 115])
@pytest.mark.parametrize("stated_by", ["node", "configuration"])
def test_a_stated_rate_that_is_well_off_gives_way_to_the_measured_one(true_hz, stated_by):
    packets = list(unsequenced(true_hz, 20, 15))
    if stated_by == "node":
        for number, (_, packet) in enumerate(packets):
            packet.counter, packet.rate_hz = 15 * number, 100
    node = fed(packets, rate_hz=100 if stated_by == "configuration" else None)
    assert is_ramp(window(node))
    assert node.health()["rate_hz"] == true_hz


@pytest.mark.parametrize("seed", range(5))
def test_loss_jitter_and_a_restart_do_not_shake_a_stated_rate(seed):
    rng, node, now = random.Random(seed), Node("n", WatchSettings(), 0), 0
    for number in range(1000):
        now = max(now, 0.15 * number + rng.uniform(0, 0.3))
        if rng.random() > 0.15 and not 20 <= number < 50:
            list(node.receive(batch(number, boot=number >= 50), now))
        assert node.rate_hz == 100


def stating_100_hz(true_hz, seconds):
    return ((15 * n / true_hz, batch(n)) for n in range(seconds * true_hz // 15))


@pytest.mark.parametrize("true_hz", [125, 160])
def test_a_node_that_stays_well_ahead_of_its_stated_rate_is_followed(true_hz):
    assert fed(stating_100_hz(true_hz, 25)).rate_hz == 100  # it may yet be a backlog
    node = fed(stating_100_hz(true_hz, 40))
    assert (node.health()["rate_hz"], node.problem) == (true_hz, None)
    np.testing.assert_allclose(np.diff(window(node)[0]), true_hz / 100, atol=0.01)


def test_a_node_too_far_ahead_of_its_stated_rate_is_a_problem():
    node = fed(stating_100_hz(200, 35))
    assert (node.rate_hz, node.problem[0]) == (100, "rate")
