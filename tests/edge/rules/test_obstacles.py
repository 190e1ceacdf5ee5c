import random
from itertools import pairwise

import pytest

from tests.support.timelines import Thing, Timeline, moving, zone

AHEAD, LEFT, RIGHT = (145, 130, 175, 180), (50, 170, 90, 225), (215, 150, 245, 195)


def walk(**settings):
    return Timeline(["traffic_cone", "person", "handbag"], rules=["obstacles"], **settings)


def approaching(contact_at):
    def at(now):
        size = 120 / (contact_at - now)
        return Thing("person", (160 - size / 2, 100 - size, 160 + size / 2, 100 + size))

    return at


@pytest.mark.parametrize(
    ("thing", "phrases"),
    [
        (Thing("traffic_cone", AHEAD), ["Traffic cone ahead"]),
        (Thing("traffic_cone", LEFT), ["Traffic cone on the left"]),
        (Thing("person", RIGHT), ["Person on the right"]),
        (Thing("person", (0, 60, 30, 130)), []),  # beside the corridor
        (Thing("person", (150, 50, 165, 85)), []),  # beyond its end
        (Thing("handbag", AHEAD), []),
    ],
)
def test_what_is_in_the_corridor_is_said_once(thing, phrases):
    assert walk().play(10, thing).details("phrase") == phrases


def test_a_name_is_spoken_with_its_vowel_signs():
    scene = Timeline(["कुर्सी"], rules=["obstacles"]).play(1, Thing("कुर्सी", AHEAD))
    assert scene.details("phrase") == ["कुर्सी ahead"]


@pytest.mark.parametrize("fps", [5, 30])
def test_an_approach_grows_more_urgent_and_ends_when_passed(fps):
    scene = walk(fps=fps).play(9, approaching(10)).play(12)
    assert scene.story == ["obstacle start", "obstacle update", "obstacle update", "obstacle end"]
    assert scene.details("phrase")[:3] == [
        "Person ahead",
        "Person ahead, closing",
        "Person ahead, closing fast",
    ]
    assert scene.findings[1].detail["contact_s"] == pytest.approx(10 - scene.findings[1].at, abs=1)


def test_the_most_urgent_comes_first_and_the_rest_wait_their_turn():
    cones = Thing("traffic_cone", LEFT), Thing("traffic_cone", RIGHT)
    scene = walk().play(6, *cones, Thing("person", AHEAD))
    assert scene.details("direction") == ["ahead", "left", "right"]
    assert all(b.at - a.at >= 2 for a, b in pairwise(scene.findings))


def test_someone_who_steps_in_from_the_side_is_not_closing():
    box = moving((0, (-60, 60, 0, 230)), (2, (30, 60, 90, 230)))
    assert walk().play(3, lambda now: Thing("person", box(now))).details("closing") == [False]


def test_something_closing_interrupts_the_quiet():
    scene = walk().play(0.5, Thing("traffic_cone", LEFT))
    scene.play(1.5, Thing("traffic_cone", LEFT), approaching(5))
    assert scene.details("closing") == [False, True]


@pytest.mark.parametrize("seed", range(10))
def test_a_shaking_camera_and_a_flickering_detector_cause_no_chatter(seed):
    chance = random.Random(seed)

    def cone(now):
        sway = 14 * chance.uniform(-1, 1)
        left, top, right, bottom = (edge + chance.gauss(0, 1) for edge in (175, 130, 205, 180))
        return Thing("traffic_cone", (left + sway, top, right + sway, bottom), chance.random())

    scene = walk(fps=chance.choice([5, 10, 30])).play(12, cone)
    assert scene.story in (["obstacle start"], ["obstacle start", "obstacle update"])
    assert not any(scene.details("closing"))


def test_a_glimpse_and_the_walkers_own_feet_are_not_announced():
    assert walk().play(0.1, Thing("person", AHEAD)).play(3).story == []
    scene = walk(zones={"feet": zone("ignore", 0, 0.85, 1, 1)})
    assert scene.play(3, Thing("person", (130, 205, 190, 240))).story == []


def test_an_obstacle_ends_when_frames_stop_or_after_a_restart():
    scene = walk().play(1, Thing("person", AHEAD))
    assert [finding.state for finding in scene.rules.tick(5)] == ["end"]
    restarted = walk()
    restarted.rules.resume(scene.findings[0], 0)
    assert restarted.play(1).story == ["obstacle end"]
