"""The nodes of one room, read together: presence, activity and falls."""

from collections.abc import Iterator

import numpy as np

from edge.findings import Finding, Origin
from edge.pir.activity import ActivityRule
from edge.pir.classifier import Classifier
from edge.pir.node import Node
from edge.pir.sensor import HOP_S, SWING_S
from edge.pir.settings import WatchSettings
from edge.pir.windows import RATE_HZ, WINDOW, as_pair

# Scaling blows noise up to full scale, so a window is classified only while it holds movement.
MOVEMENT_MARGIN_S = SWING_S + HOP_S
Reported = tuple[Origin, Finding]


class Room:
    def __init__(self, name: str, nodes: list[Node], settings: WatchSettings) -> None:
        self.name = name
        self.nodes = nodes
        self.present: Origin | None = None  # who reported the presence that is open
        self.rules = {node.name: ActivityRule(settings) for node in nodes}
        self._settings = settings

    def origin(self, node: Node) -> Origin:
        return Origin(self.name, node.name, "pir")

    def update(self, node: Node, now: float, classifier: Classifier | None) -> Iterator[Reported]:
        """Called when the signal of `node` has grown."""
        yield from self._presence(node, now)
        if classifier is None or node is not self.pair(node)[0]:
            return
        rule = self.rules[node.name]
        window = self.window(node)
        if window is None:
            rule.rest()
            return
        scores, moving = classifier.scores(window), any(n.still_s == 0 for n in self.pair(node))
        for finding in rule.update(now, window, scores, moving, classifier.simulated):
            yield self.origin(node), finding

    def window(self, node: Node, length: int = WINDOW) -> np.ndarray | None:
        """The latest samples of `node` and its partner, if they are whole and hold movement."""
        pair = self.pair(node)
        if min(each.still_s for each in pair) > length / RATE_HZ - MOVEMENT_MARGIN_S:
            return None
        end = min(each.signal_end for each in pair)
        parts = [part for each in pair if (part := each.window(end, length)) is not None]
        return as_pair(np.vstack(parts)) if len(parts) == len(pair) else None

    def _presence(self, node: Node, now: float) -> Iterator[Reported]:
        if node.still_s == 0 and not self.present:
            self.present = self.origin(node)
            yield self.present, Finding("presence", "start", now, detail={"reason": "movement"})
        elif self.present:
            hold_s, silence_s = self._settings.presence_hold_s, self._settings.silence_s
            watching = [n for n in self.nodes if now - n.heard < silence_s and n.seen_s]
            # A sensor that cannot see does not show that the room is empty.
            sighted = [n for n in watching if not all(sensor.problem for sensor in n.sensors)]
            if sighted and all(min(n.still_s, n.seen_s) >= hold_s for n in sighted):
                detail = {"reason": f"no movement for {hold_s:g} s"}
                yield self.present, Finding("presence", "end", now, detail=detail)
                self.present = None

    def pair(self, node: Node) -> list[Node]:
        """Nodes with one sensor each are paired in the order of their tables."""
        singles = [each for each in self.nodes if len(each.sensors) == 1]
        if node not in singles:
            return [node]
        first = singles.index(node) // 2 * 2
        return singles[first : first + 2]
