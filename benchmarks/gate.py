"""Does the motion gate change any event? python -m benchmarks.gate DATA/urfd DATA/gmdcsa24

Each labelled clip is played with every frame inferred, and as the service plays it. It starts with
its first frame held, so that the gate is at rest when things begin to move.
"""

import argparse
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.falls.clips import load_clips
from benchmarks.falls.trials import Condition, RememberingDetector, resampled
from benchmarks.processes import markdown_table
from edge.findings import Origin
from edge.replay import FileEvents, with_hold
from edge.rules.camera import CameraRules
from edge.rules.settings import RuleSettings
from edge.vision.detector import Detector, open_detector
from edge.vision.frame import Frame
from edge.vision.motion import QUIET_LOOK_INTERVAL_S, MotionGate, thumbnail
from edge.vision.sources import read_frames

HOLD_S = 3
COLUMNS = ("Clips", "FPS", "Same events", "Events in those", "Most delay, s", "Different")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path, help="folders of labelled clips")
    parser.add_argument("--model", default="fall")
    parser.add_argument("--fps", nargs="+", type=int, default=[10, 30])
    args = parser.parse_args()
    with closing(open_detector(args.model)) as opened:
        detector = RememberingDetector(opened)
        rows = [compare(source, fps, detector) for source, fps in product(args.sources, args.fps)]
    print(markdown_table(COLUMNS, rows))
    return int(any(row[-1] for row in rows))


def compare(source: Path, fps: int, detector: RememberingDetector) -> list[object]:
    clips, different, delays = load_clips(source), [], []
    for clip in clips:
        detector.memory.clear()
        frames = list(with_hold(resampled(read_frames(clip.path), Condition(fps)), HOLD_S))
        every, gated = (events(after_a_lull(frames, fps), detector, gate) for gate in (False, True))
        if [what for what, _ in every] != [what for what, _ in gated]:
            different.append(clip.path.stem)
        else:
            delays += [late - early for (_, early), (_, late) in zip(every, gated, strict=True)]
    same = f"{len(clips) - len(different)}/{len(clips)}"
    return [
        source.name,
        fps,
        same,
        len(delays),
        f"{max(delays, default=0):.2f}",
        " ".join(different),
    ]


def after_a_lull(frames: list[Frame], fps: int) -> Iterator[Frame]:
    yield from (replace(frames[0], time=number / fps) for number in range(HOLD_S * fps))
    yield from (replace(frame, time=frame.time + HOLD_S) for frame in frames)


def events(frames: Iterable[Frame], detector: Detector, gated: bool) -> list[tuple[tuple, float]]:
    """What was raised, and when. Unlike `replay`, a camera at rest also looks at fewer frames."""
    rules, gate = CameraRules(RuleSettings(), detector.classes), MotionGate()
    incidents = FileEvents(Origin("benchmark", "clip", "camera"))
    raised, look_at = [], -math.inf
    for frame in frames:
        findings = []
        if frame.time >= look_at:
            passes = gate.passes(frame.time, thumbnail(frame.image))
            resting = gated and gate.quiet and not rules.alert
            look_at = frame.time + (0.99 * QUIET_LOOK_INTERVAL_S if resting else 0)
            if passes or not resting:
                findings = rules.update(frame.time, frame.image, detector.detect(frame.image))
        raised += incidents.advance(frame.time, findings)
    return [((each["type"], each["state"], each["severity"]), each["raised_s"]) for each in raised]


if __name__ == "__main__":
    raise SystemExit(main())
