import random

import pytest

from edge.errors import InputError
from tests.support.timelines import Thing, Timeline

HAND = (100, 80, 150, 140)
FIST, POINT = Thing("fist", HAND), Thing("point", HAND)


def cab(**settings):
    return Timeline(["fist", "point", "person"], rules=["gestures"], **settings)


@pytest.mark.parametrize("fps", [1, 5, 30])
def test_a_steady_sign_is_one_event_each_time_it_is_shown(fps):
    scene = cab(fps=fps).play(5, POINT).play(8).play(11, POINT).play(14, FIST)
    assert scene.story == ["gesture moment"] * 3
    assert scene.details("sign") == ["point", "point", "fist"]


def test_a_person_is_no_sign():
    assert cab().play(3, Thing("person", HAND)).story == []


def test_a_passing_shape_is_no_sign():
    assert cab().play(0.4, FIST).play(3, POINT).details("sign") == ["point"]


@pytest.mark.parametrize("seed", range(10))
def test_a_flickering_detector_gives_one_event_of_the_right_sign(seed):
    chance = random.Random(seed)
    scene = cab(fps=chance.choice([10, 30]))
    scene.play(10, lambda now: chance.choices([POINT, FIST, None], [7, 2, 1])[0])
    assert scene.details("sign") == ["point"]


@pytest.mark.parametrize(
    ("before", "after", "result"),
    [
        (None, POINT, "done"),
        (None, FIST, "wrong"),
        (None, None, "missed"),
        (POINT, POINT, "done"),
        (FIST, POINT, "done"),
        (FIST, FIST, "missed"),  # still up from the step before
    ],
)
def test_an_expected_sign_gets_one_answer(before, after, result):
    scene = cab().play(2, before)
    scene.findings.clear()
    scene.rules.expect("Point", 3, scene.now, "step-1")
    assert scene.rules.alert
    (answer,) = scene.play(8, after).findings
    assert (answer.detail["result"], answer.detail["request"]) == (result, "step-1")
    assert (answer.severity == "info") == (result == "done")
    assert not scene.rules.alert


def test_the_deadline_is_met_without_frames():
    rules = cab().rules
    rules.expect("point", 3, 10, "a")
    assert rules.tick(12.9) == []
    assert [(f.at, f.detail["result"]) for f in rules.tick(14)] == [(13, "missed")]
    assert rules.tick(15) == []


def test_a_sign_that_cannot_be_seen_is_refused():
    with pytest.raises(InputError, match="expected fist, point"):
        cab().rules.expect("wave", 3, 0, "a")
    with pytest.raises(InputError, match="gestures"):
        Timeline(["person"]).rules.expect("point", 3, 0, "a")


@pytest.mark.parametrize(
    ("asked", "shown", "other"),
    [
        ("\U0001f44d", "\U0001f44d", "\U0001f44e"),  # thumbs up and down
        ("दिन", "दिन", "दान"),  # these differ in a vowel sign
        ("?", "?", "!"),
        ("Pu\xf1o", "pun\u0303o", "puno"),
    ],
)
def test_signs_are_told_apart_in_any_script(asked, shown, other):
    for held, result in ((shown, "done"), (other, "wrong")):
        scene = Timeline([shown, other], rules=["gestures"])
        scene.rules.expect(asked, 3, 0, "a")
        assert scene.play(2, Thing(held, HAND)).details("result") == [result]
