import random
from datetime import datetime

import pytest

from edge.errors import InputError
from tests.support.timelines import Thing, Timeline, moving, zone

HERE, THERE = (40, 40, 64, 68), (250, 50, 274, 78)
BARE, COVERED = Thing("head", HERE), Thing("helmet", HERE)


def site(classes=("head", "helmet"), **settings):
    return Timeline(classes, rules=["helmet"], **settings)


@pytest.mark.parametrize("fps", [1, 5, 30])
def test_a_bare_head_alarms_once_after_the_dwell_and_ends_with_the_helmet(fps):
    scene = site(fps=fps).play(8, BARE).play(12, COVERED)
    assert scene.story == ["no_helmet start", "no_helmet end"]
    assert 2 <= scene.findings[0].at <= 3
    assert scene.details("reason")[1] == "helmet on"


def test_each_bare_headed_worker_has_an_incident():
    scene = site().play(5, BARE, Thing("head", THERE), Thing("helmet", (150, 40, 174, 68)))
    assert scene.story == ["no_helmet start"] * 2
    assert sum(track.alarmed for track in scene.rules.tracks) == 2
    assert scene.play(8, COVERED, Thing("head", THERE)).findings[2].detail["reason"] == "helmet on"
    assert len(scene.findings) == 3


def test_lifting_the_helmet_for_a_moment_is_no_violation():
    assert site().play(2, COVERED).play(3.5, BARE).play(8, COVERED).story == []


def test_a_head_too_small_to_judge_is_no_violation():
    scene = site().play(10, Thing("head", (40, 40, 48, 49)))
    assert scene.story == []
    assert scene.rules.tracks[0].note == "too small to judge"


def test_walking_behind_a_pillar_is_the_same_incident_and_leaving_ends_it():
    path = moving((0, HERE), (12, THERE))
    scene = site().play(12, lambda now: None if 4 < now < 8 else Thing("head", path(now)))
    assert scene.story == ["no_helmet start"]
    assert scene.play(30).details("reason")[1:] == ["left the view"]


@pytest.mark.parametrize("seed", range(10))
def test_a_flickering_detector_neither_accuses_nor_acquits(seed):
    chance = random.Random(seed)
    right, wrong = (BARE, COVERED) if seed % 2 else (COVERED, BARE)
    scene = site(fps=chance.choice([5, 10]))
    scene.play(30, lambda now: chance.choices([right, wrong, None], [7, 1.5, 1.5])[0])
    assert scene.story == ["no_helmet start"] * (right is BARE)


def test_a_restart_or_a_resolution_raises_no_second_alarm():
    (alarm,) = site().play(3, BARE).findings
    scene = site()
    scene.rules.resume(alarm, 0)
    assert scene.play(20, BARE).story == []
    scene.rules.release("no_helmet", alarm.key)
    assert scene.play(25, BARE).story == []
    assert scene.play(27, COVERED).play(31, BARE).story == ["no_helmet start"]


def test_zones_and_a_rules_own_schedule_hold_alarms_back():
    shift = [{"days": ["mon"], "start": "7:00", "end": "18:00"}]
    scene = site(helmet={"schedule": shift}, zones={"cabin": zone("ignore", 0.7, 0, 1, 1)})
    scene.local_time = datetime(2027, 1, 3, 12)  # a Sunday
    assert scene.play(5, BARE, Thing("head", THERE)).story == []
    scene.local_time = datetime(2027, 1, 4, 12)
    assert scene.play(10, BARE, Thing("head", THERE)).story == ["no_helmet start"]


@pytest.mark.parametrize(
    "classes",
    [
        ("NO-Hardhat", "Hardhat", "Person"),
        ("person", "hat"),
        ("person", "hat", "dog"),  # njvisionpower/Safety-Helmet-Wearing-Dataset#18
    ],
)
def test_other_data_sets_names_are_understood(classes):
    assert site(classes).play(3, Thing(classes[0], HERE)).story == ["no_helmet start"]


def test_a_model_that_cannot_see_bare_heads_is_refused():
    with pytest.raises(InputError, match="bare heads"):
        site(["helmet", "vest"])
