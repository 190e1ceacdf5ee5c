import json
import random
from datetime import datetime

import pytest

from edge.errors import InputError
from edge.findings import Finding
from edge.rules.postures import class_postures
from edge.rules.settings import FallSettings
from tests.support.timelines import Thing, Timeline, moving, zone

STANDING, LYING = (100, 50, 145, 200), (100, 165, 245, 203)
SEATED, CROUCHED = (100, 90, 160, 200), (98, 120, 156, 202)
ON_BED, GONE = (100, 118, 245, 155), (330, 50, 375, 200)
FALL = (1, STANDING), (1.8, LYING)

FALLS = {
    "sideways": FALL,
    "towards the camera": ((1, STANDING), (1.8, (90, 180, 160, 240))),
    "away from the camera": ((1, STANDING), (1.7, (95, 145, 165, 195))),
    "end-on, no wider than the shoulders": ((1, STANDING), (1.7, (102, 165, 142, 200))),
    "away from a high camera": ((1, STANDING), (1.4, (95, 114, 150, 168))),
    "out of a bed, from above": ((1, (100, 70, 220, 180)), (1.6, (100, 105, 220, 215))),
    "from a chair": ((1, SEATED), (2, LYING)),
    "out of a bed": ((1, ON_BED), (1.5, LYING)),
    "onto a bed": ((1, STANDING), (1.7, ON_BED)),
    "half out of the picture": ((1, (250, 50, 295, 200)), (1.8, (250, 165, 395, 203))),
    "near the lens": ((1, (90, -40, 190, 330)), (1.9, (40, 190, 300, 300))),
}
NOT_FALLS = {
    "sitting down": ((1, STANDING), (1.6, SEATED)),
    "crouching to tie a shoe": ((1, STANDING), (1.7, CROUCHED)),
    "bending": ((1, STANDING), (1.6, (100, 105, 195, 200))),
    "touching the floor": (*FALL, (2.6, STANDING)),
    "kneeling, then lying": ((1, STANDING), (1.8, CROUCHED), (2.4, CROUCHED), (4.4, LYING)),
    "going to bed": ((1, STANDING), (1.7, SEATED), (2.2, SEATED), (3.7, ON_BED)),
    "lying back from a seat": ((1, SEATED), (2, (100, 138, 260, 180))),
    "walking out at the side": ((1, STANDING), (3, GONE)),
    "walking away": ((1, (80, 0, 160, 240)), (3, (110, 90, 135, 160))),
    "walking under the camera": ((0, (110, 10, 145, 120)), (1.5, (90, 245, 190, 500))),
    "stopping under the camera": ((0, (110, 10, 145, 120)), (1.5, (90, 190, 190, 420))),
    "ducking at a desk": ((1, (80, 100, 220, 240)), (1.6, (70, 170, 230, 240))),
}


def person(*keyframes, missed=(0, 0), hidden=(0, 0)):
    """`missed` is when the detector fails; `hidden` is when there is nothing to see."""
    box = moving(*keyframes)

    def at(now):
        score = 0 if missed[0] <= now < missed[1] else 0.9
        return None if hidden[0] <= now < hidden[1] else Thing("person", box(now), score)

    return at


def room(**settings):
    return Timeline(["person", "chair"], **settings)


@pytest.mark.parametrize("fps", [5, 30])
@pytest.mark.parametrize("name", FALLS)
def test_a_fall_is_one_prompt_alarm(name, fps):
    scene, faller, landed = room(fps=fps), person(*FALLS[name]), FALLS[name][-1][0]
    (alarm,) = scene.play(landed + 1.5, faller).findings
    assert (alarm.type, alarm.state, alarm.severity) == ("fall", "start", "critical")
    assert alarm.at == pytest.approx(landed, abs=0.7)
    assert scene.play(4, faller).findings == [alarm]
    assert [track.alarmed for track in scene.rules.tracks] == [True]
    assert "body lengths" in json.dumps(dict(alarm.detail))


@pytest.mark.parametrize("name", NOT_FALLS)
def test_daily_life_is_no_alarm(name):
    assert room().play(7, person(*NOT_FALLS[name])).story == []


@pytest.mark.parametrize("seed", range(25))
def test_the_verdict_survives_size_light_jitter_and_lost_frames(seed):
    chance = random.Random(seed)
    falls = seed % 2 == 0
    box = moving(*chance.choice(list((FALLS if falls else NOT_FALLS).values())))
    scene = room()
    scene.scale, scene.light = chance.uniform(0.5, 2), chance.uniform(0.2, 1.2)
    while scene.now < 6:
        shaken = [edge + chance.gauss(0, 1.5) for edge in box(scene.now)]
        score = 0 if scene.now > 0.5 and chance.random() < 0.3 else 0.8
        scene.show([Thing("person", box(scene.now), 0), Thing("person", shaken, score, False)])
        scene.now += chance.uniform(1 / 30, 1 / 4)
    assert scene.story == ["fall start"] * falls


@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_detector_says_starts_and_ends_alternate(seed):
    chance, things, open_keys = random.Random(seed), [], set()
    scene = room(fps=4, fall={"down_after_s": 2, "confirm_s": 0.3, "recover_s": 0.5})
    while scene.now < 60:
        things = [thing for thing in things if chance.random() < 0.8]
        if chance.random() < 0.5:
            box = chance.choice([STANDING, LYING, SEATED, ON_BED, (0, 0, 320, 240), (5, 5, 11, 11)])
            things.append(Thing("person", box, chance.random()))
        scene.play(scene.now + 0.25, *things)
    assert scene.findings
    for finding in scene.findings:
        assert (finding.key in open_keys) == (finding.state == "end")
        open_keys ^= {finding.key}


def test_a_body_that_the_detector_loses_is_followed_down_and_never_written_off():
    scene = room().play(4, person(*FALL, missed=(1.1, 999)))
    scene.fps = 1
    scene.play(90, person(*FALL, missed=(0, 999))).play(200)
    assert scene.story == ["fall start"]


def test_collapsing_in_a_heap_is_a_fall_though_the_box_is_not_wide():
    assert room().play(4, person((1, STANDING), (1.5, (98, 135, 150, 202)))).story == ["fall start"]


def test_falling_behind_furniture_is_a_fall():
    assert room().play(5, person(*FALL, hidden=(1.9, 99))).story == ["fall start"]


def test_someone_who_keeps_still_is_not_forgotten():
    """blakeblackshear/frigate#2419. They fall after they have outlasted the room's memory."""
    scene, faller = room(fps=1), person((90, STANDING), (90.8, LYING), missed=(90.1, 999))
    assert [track.id for track in scene.play(89, faller).rules.tracks] == [1]
    scene.fps = 10
    assert scene.play(94, faller).story == ["fall start"]


@pytest.mark.parametrize("box", [STANDING, LYING])
def test_furniture_that_once_passed_for_a_person_is_forgotten(box):
    """blakeblackshear/frigate#5544."""
    scene = room(fps=2).play(5, Thing("person", box, 0)).play(6, Thing("person", box, 0.6))
    assert scene.rules.tracks
    scene.play(70, Thing("person", box, 0))
    assert (scene.story, scene.rules.tracks, scene.rules.alert) == ([], [], False)


def test_a_box_that_shrinks_to_the_feet_is_no_fall():
    shrinking = moving((2, STANDING), (2.3, (95, 175, 150, 200)))
    walker = person((0, (20, 50, 65, 200)), (1, STANDING), missed=(2, 99))
    scene = room().play(2, walker)
    scene.play(6, walker, lambda now: Thing("person", shrinking(now), painted=False))
    assert scene.story == []


def test_a_bag_left_at_the_door_is_not_the_person():
    def bag(now):
        return Thing("chair", (110, 180, 190, 205), 0) if now > 1.5 else None

    walker = person((0, (20, 50, 65, 200)), (1, STANDING), hidden=(2, 99))
    assert room(fall={"down_after_s": 3}).play(9, walker, bag).story == []


def test_a_trailing_leg_and_a_shadow_at_the_edge_are_no_fall():
    def shadow(now):
        return Thing("chair", (240, 170, 320, 205), 0) if now > 2 else None

    leg = (2.2, (290, 60, 340, 200)), (2.6, (300, 165, 340, 200))
    walker = person((0, STANDING), (2, (270, 50, 320, 200)), *leg, hidden=(2.7, 99))
    assert room(fall={"down_after_s": 3}).play(9, walker, shadow).story == []


def test_getting_up_ends_it_and_the_next_fall_is_a_new_one():
    faller = person(*FALL, (5, LYING), (7, STANDING), (11, STANDING), (11.8, LYING))
    assert room().play(15, faller).story == ["fall start", "fall end", "fall start"]


def test_getting_up_and_leaving_at_once_ends_it():
    faller = person(*FALL, (5, LYING), (6, STANDING), (7, GONE))
    assert room().play(12, faller).story == ["fall start", "fall end"]


def test_sitting_up_on_the_floor_does_not_end_it():
    faller = person(*FALL, (5, LYING), (6, (130, 128, 195, 203)))
    assert room().play(12, faller).story == ["fall start"]


@pytest.mark.parametrize("trouble", [{}, {"missed": (2, 99)}, {"hidden": (4, 99)}])
def test_a_helper_who_comes_and_goes_does_not_end_it(trouble):
    beside, kneeling = (150, 55, 195, 205), (145, 120, 205, 207)
    helper = person((4, GONE), (6, beside), (7, kneeling), (9, kneeling), (10, beside), (14, GONE))
    assert room().play(18, person(*FALL, **trouble), helper).story == ["fall start"]


def test_a_track_that_passes_to_a_helper_does_not_end_it():
    helper = person((4, (150, 120, 215, 205)), (5, (150, 55, 195, 205)), (7, GONE), hidden=(0, 4))
    assert room().play(20, person(*FALL, missed=(3, 99)), helper).story == ["fall start"]


def test_a_track_does_not_jump_to_furniture_that_the_detector_likes():
    def bag(now):
        return Thing("person", (60, 150, 95, 205), 0.5 if now > 1.4 else 0)

    assert room(fps=5).play(5, person(*FALL, missed=(1.4, 99)), bag).story == ["fall start"]


def test_a_body_that_is_boxed_in_two_halves_on_its_way_down_is_one_fall():
    box = moving(*FALL)

    def half(left, right, until):
        return lambda now: (
            Thing("person", (left, box(now)[1], right, 202)) if 1.45 < now < until else None
        )

    halves = half(95, 165, 1.55), half(150, 250, 99)
    assert room().play(5, person(*FALL, missed=(1.45, 99)), *halves).story == ["fall start"]


def test_two_people_who_fall_are_two_incidents():
    first = person((1, (10, 50, 55, 200)), (1.8, (10, 165, 150, 203)))
    second = person((2, (270, 50, 315, 200)), (2.8, (175, 165, 315, 203)))
    scene = room().play(6, first, second)
    assert scene.story == ["fall start"] * 2
    assert len({finding.key for finding in scene.findings}) == 2


def test_someone_lying_at_start_up_is_down_even_if_often_missed():
    def lying(now):
        return Thing("person", LYING, 0 if now % 4 == 3 else 0.6)

    scene = room(fps=1).play(29, lying)
    assert scene.story == []
    scene.play(100, lying)
    assert scene.story == ["down start"]
    assert scene.findings[0].at < 35
    scene.fps = 10
    assert scene.play(106, person((100, LYING), (102, STANDING))).story[1:] == ["down end"]


def test_a_slow_slide_that_the_detector_loses_is_down():
    slider = person(
        (0, (20, 50, 65, 200)), (2, STANDING), (4, STANDING), (9, LYING), missed=(6, 99)
    )
    assert room(fps=3).play(45, slider).story == ["down start"]


def test_a_close_up_at_a_desk_is_not_down():
    assert room(fps=1).play(40, Thing("person", (40, 80, 290, 240))).story == []


def test_a_rest_zone_excuses_the_bed_but_not_the_floor_beside_it():
    scene = room(fps=5, zones={"bed": zone("rest", 0.2, 0.4, 0.9, 0.66)}, fall={"down_after_s": 3})
    sleeper = person((1, STANDING), (1.7, ON_BED), (10, ON_BED), (10.5, LYING))
    assert scene.play(10, sleeper).story == []
    assert scene.play(16, sleeper).story == ["fall start"]


def test_a_fall_out_of_bed_is_not_swallowed_by_an_open_down():
    scene = room(fps=5, fall={"down_after_s": 3}).play(10, person((6, ON_BED), (6.5, LYING)))
    assert scene.story == ["down start", "down end", "fall start"]


@pytest.mark.parametrize(
    ("area", "alarms"),
    [
        (zone("ignore", 0, 0.5, 1, 1), 0),
        (zone("watch", 0, 0, 0.2, 1), 0),
        (zone("watch", 0.3, 0.6, 1, 1), 1),
    ],
)
def test_zones_apply_where_the_body_lands(area, alarms):
    assert len(room(zones={"area": area}).play(5, person(*FALL)).findings) == alarms


def test_a_fall_before_the_schedule_becomes_down_within_it():
    scene = room(schedule=[{"start": "22:00", "end": "6:00"}], fall={"down_after_s": 3})
    scene.local_time = datetime(2027, 1, 4, 21, 59)
    assert scene.play(8, person(*FALL)).story == []
    scene.local_time = datetime(2027, 1, 4, 22, 0)
    assert scene.play(9, person(*FALL)).story == ["down start"]


def restarted(**settings):
    (alarm,) = room().play(5, person(*FALL)).findings
    scene = room(**settings)
    assert scene.rules.resume(alarm, 0)
    return scene, alarm.key


def test_an_incident_resumed_after_a_restart_neither_repeats_nor_lapses():
    scene, key = restarted(fps=2)
    scene.play(10, person((0, STANDING), (3, GONE)))
    assert scene.play(50, Thing("person", LYING)).story == []
    scene.play(56, person((50, LYING), (52, STANDING)))
    assert [(f.type, f.state, f.key) for f in scene.findings] == [("fall", "end", key)]


def test_a_resumed_incident_does_not_swallow_a_fall_right_after_the_restart():
    scene, key = restarted()
    (later,) = scene.play(5, person(*FALL)).findings
    assert later.state == "start" and later.key != key


def test_an_open_incident_sounds_again_for_whoever_lies_in_its_empty_place():
    scene, key = restarted(fps=1)
    (again,) = scene.play(60).play(120, Thing("person", LYING)).findings
    assert (again.type, again.state, again.key) == ("fall", "start", key)


def test_an_incident_of_a_rule_that_is_gone_is_not_taken_over():
    assert not room().rules.resume(Finding("no_helmet", "start", 0), 0)


def test_a_body_that_lies_lengthwise_is_down_on_a_posture_models_word():
    scene = Timeline(["upright", "lying"], fps=1).play(35, Thing("lying", (100, 100, 135, 160)))
    assert scene.story == ["down start"]


def test_once_resolved_it_stays_quiet_until_the_next_fall():
    scene = room(fps=5, fall={"down_after_s": 3})
    faller = person(*FALL, (12, LYING), (13, STANDING), (16, STANDING), (16.8, LYING))
    (alarm,) = scene.play(5, faller).findings
    scene.rules.release("fall", alarm.key)
    assert scene.play(16, faller).story == ["fall start"]
    assert scene.play(20, faller).story == ["fall start"] * 2


def test_a_change_of_resolution_or_light_is_no_fall_and_no_recovery():
    scene = room().play(2, Thing("person", STANDING))
    scene.scale = 3
    faller = person((4, STANDING), (4.8, LYING))
    assert scene.play(4, faller).story == []
    scene.play(7, faller).scale = 1
    scene.play(9, faller).light = 0.1
    assert scene.play(14, faller).story == ["fall start"]


def test_full_rate_is_asked_for_only_while_a_fall_is_suspected():
    scene = room()
    alerts = [scene.play(until, person(*FALL)).rules.alert for until in (1, 2.5, 5)]
    assert alerts == [False, True, False]


def test_a_posture_model_sees_a_fall_that_shape_alone_cannot():
    box = moving((1, STANDING), (1.6, (98, 118, 160, 200)))  # end-on, from a high camera
    scene = Timeline(["up", "bending", "down"])
    scene.play(5, lambda now: Thing("up" if now < 1.5 else "down", box(now)))
    assert scene.story == ["fall start"]
    assert room().play(5, lambda now: Thing("person", box(now))).story == []


def test_class_names_are_understood_or_configured():
    names = [
        "Fall-Detected",
        "not_fallen",
        "Sitting",
        "sitting down",
        "person",
        "thumbs_down",
        "躺",
    ]
    assert class_postures(names, FallSettings(lying_classes=["躺"])) == {
        "Fall-Detected": "lying",
        "not_fallen": "upright",
        "Sitting": "upright",
        "sitting down": "upright",
        "person": "unknown",
        "躺": "lying",
    }
    with pytest.raises(InputError, match=r"head, helmet.*fall\.lying_classes"):
        Timeline(["head", "helmet"])
    with pytest.raises(InputError, match="no class 'prone'"):
        room(fall={"lying_classes": ["prone"]})
