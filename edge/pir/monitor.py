"""Packets in, findings out, for every room on one coordinator. It has no clock and does no I/O."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from edge.findings import Finding, Origin
from edge.pir.classifier import Classifier
from edge.pir.node import BROKEN_S, Node
from edge.pir.protocols.packets import Packet
from edge.pir.room import Reported, Room
from edge.pir.settings import PirSettings, WatchSettings
from edge.service.fault import Fault

log = logging.getLogger(__name__)

LONE_NODE = "pir"
MAX_UNLISTED = 32
PORT_GRACE_S = 3  # a quick replug is no fault
PROOF_S = BROKEN_S + 10  # of signal and of time, by when any problem with it has shown


class Monitor:
    def __init__(
        self,
        settings: WatchSettings,
        default_room: str,
        now: float,
        classifier: Classifier | None = None,
    ) -> None:
        self._classifier = classifier
        self.unlisted: Counter[str] = Counter()
        self._silence_s, self._started = settings.silence_s, now
        self._by_address: dict[str, Node] = {}
        self._lone_addresses: set[str] = set()
        room = settings.room or default_room
        members: dict[str, list[Node]] = {}
        if isinstance(settings, PirSettings):
            for name, table in settings.nodes.items():
                node = self._by_address[settings.address_of(name)] = Node(name, settings, now)
                members.setdefault(table.room or room, []).append(node)
        members = members or {room: [Node(LONE_NODE, settings, now)]}
        rooms = [Room(name, nodes, settings) for name, nodes in members.items()]
        self.rooms = {node: room for room in rooms for node in room.nodes}
        self._doubted: set[Node] = set()  # whose signal was at fault before a restart
        self._fault_reports: list[Reported] = []
        self._faults = {
            node: Fault(room.origin(node), "signal", "critical", self._report_fault)
            for node, room in self.rooms.items()
        }

    def receive(self, packet: Packet, now: float) -> list[Reported]:
        node = self._sender(packet, now)
        return self._follow(node, node.receive(packet, now), now) if node else []

    def tick(self, now: float, port_problem: str | None = None, hint: str = "") -> list[Reported]:
        """Deadlines and faults. `hint` says what may explain a silent node."""
        found = []
        for node, fault in self._faults.items():
            found += self._follow(node, node.tick(now), now)
            unheard_s = now - node.heard
            if port_problem and unheard_s > min(PORT_GRACE_S, self._silence_s):
                fault.set(("port", port_problem), now)
            elif unheard_s > self._silence_s:
                reason = f"no samples for {self._silence_s:g} s" + (hint and f": {hint}")
                fault.set(("silent", reason), now)
            elif node.sensors and unheard_s < 1:  # only fresh samples end a fault
                if node.problem or min(node.seen_s, now - self._started) > PROOF_S:
                    self._doubted.discard(node)
                if node not in self._doubted:
                    fault.set(node.problem, now)
        found += self._fault_reports
        self._fault_reports.clear()
        return found

    def resume(self, origin: Origin, finding: Finding) -> bool:
        """Take over what was open before a restart; false if its node is gone."""
        for node, room in self.rooms.items():
            if room.origin(node) == origin:
                if finding.type == "presence":
                    room.present = origin
                elif finding.type == "fall":
                    room.rules[node.name].fallen = True
                elif finding.type == "fault":
                    self._faults[node].resume(finding)
                    if finding.detail.get("problem") in ("stuck", "lossy", "rate"):
                        self._doubted.add(node)
                return True
        return False

    def release(self, origin: Origin, finding: Finding) -> None:
        """Its incident has been resolved. If it is still true, it starts anew."""
        for node, room in self.rooms.items():
            if finding.type == "fault" and room.origin(node) == origin:
                self._faults[node].forget()
            elif finding.type == "presence" and room.present == origin:
                room.present = None

    def health(self) -> Mapping[str, Any]:
        return {node.name: self._health(node, room) for node, room in self.rooms.items()}

    def _health(self, node: Node, room: Room) -> dict[str, Any]:
        problem = self._faults[node].reason
        sensors = sum(len(each.sensors) for each in room.pair(node))
        return {
            "room": room.name,
            "state": "fault" if problem else "ok" if node.sensors else "starting",
            "problem": problem,
            "presence": room.present is not None,
            "activity": room.rules[node.name].latest,
            "sees_falls": bool(self._classifier and self._classifier.sees_falls_with(sensors)),
            **node.health(),
        }

    def _report_fault(self, origin: Origin, finding: Finding) -> None:
        self._fault_reports.append((origin, finding))

    def _follow(self, node: Node, hops: Iterator[None], now: float) -> list[Reported]:
        return [each for _ in hops for each in self.rooms[node].update(node, now, self._classifier)]

    def _sender(self, packet: Packet, now: float) -> Node | None:
        for address in (packet.address, packet.short_address):
            if address in self._by_address:
                self.unlisted.pop(packet.short_address, None)  # all that ZNP tells of it at first
                return self._by_address[address]
        addresses = {packet.address, packet.short_address} - {"", "FFFE"}  # FFFE means unknown
        if len(self.rooms) == 1:
            (node,) = self.rooms
            if not addresses:
                return node
            # Without tables, the node is whoever is heard first. A newcomer may replace it, but
            # not a neighbour that was heard beside it, which watches some other room.
            silent = now - node.heard > PORT_GRACE_S and addresses.isdisjoint(self.unlisted)
            vacant = not self._lone_addresses or silent
            if not self._by_address and (vacant or addresses & self._lone_addresses):
                self._lone_addresses = addresses
                return node
        self._note_unlisted(packet.address or packet.short_address or "(no address)")
        return None

    def _note_unlisted(self, address: str) -> None:
        if address in self.unlisted or len(self.unlisted) < MAX_UNLISTED:
            self.unlisted[address] += 1
            if self.unlisted[address] == 20:
                log.warning("PIR node %s is ignored: give it a [pir.nodes.NAME] table", address)
