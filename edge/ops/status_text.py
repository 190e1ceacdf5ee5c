"""The health of one box, or of a fleet, as text for a terminal."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from edge.delivery.incident import is_alarm


def columns(rows: Sequence[Sequence[object]]) -> str:
    """Control characters are spelt out: what another box says must not drive the terminal."""
    cells = [[_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def describe_box(health: dict[str, Any]) -> str:
    uptime = timedelta(seconds=round(health["uptime_s"]))
    title = f"{health['device']}: edgewatch {health['version']}, up {uptime}"
    incidents = describe_incidents([each for each in health["incidents"] if is_alarm(each)])
    return f"{title}\n\n{columns(list(_parts(health)))}\n\n{incidents}"


def describe_incidents(incidents: Sequence[dict[str, Any]]) -> str:
    if not incidents:
        return "No open alarms or faults."
    keys = ("incident", "type", "severity", "room", "source", "started", "reason")
    rows = [[*(each[key] for key in keys), each["acknowledged_by"] or "no"] for each in incidents]
    return columns([[*map(str.upper, keys), "ACKNOWLEDGED"], *rows])


def describe_fleet(boxes: Sequence[dict[str, Any]]) -> str:
    header = ["DEVICE", "STATE", "ALARMS", "FPS", "VERSION", "FAULTS"]
    online = sum(box["online"] for box in boxes)
    alarms = sum(len(box["alarms"]) for box in boxes)
    faulty = sum(bool(box["faults"]) for box in boxes)
    return (
        f"{columns([header, *map(_fleet_row, boxes)])}\n\n"
        f"boxes: {len(boxes)}, online: {online}, offline: {len(boxes) - online}, "
        f"with faults: {faulty}, open alarms: {alarms}"
    )


def _fleet_row(box: dict[str, Any]) -> list[str]:
    alarms = [
        f"{'drill' if alarm['drill'] else alarm['type']} in {alarm['room']}"
        + " (acknowledged)" * alarm["acknowledged"]
        for alarm in box["alarms"]
    ]
    rates = [f"{fps or 0:.1f}" for fps in box["fps"].values() if box["online"]]
    state = "OFFLINE" if not box["online"] else "paused" if box["paused"] else "online"
    cells = [", ".join(alarms), " ".join(rates), box["version"], "; ".join(box["faults"])]
    return [box["device"], state, *(cell or "-" for cell in cells)]


def _parts(health: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    mqtt, outbox, clock = health["mqtt"], health["outbox"], health["clock"]
    yield _part("broker", mqtt["problem"], f"{mqtt['broker']}, MQTT {mqtt['protocol']}")
    shed = f", {outbox['shed']} shed" if outbox["shed"] else ""
    yield _part("outbox", outbox["problem"], f"{outbox['queued']} waiting{shed}")
    yield _part("clock", clock["problem"], health["time"])
    for name, camera in health["cameras"].items():
        work = f"{camera['fps'] or 0:.1f} FPS, {camera['model']} on {camera['backend'] or '-'}"
        yield f"camera {name}", camera["state"], camera["problem"] or work
    for name, node in health["pir"].get("nodes", {}).items():
        seen = f"{node['rate_hz']:.0f} Hz, {'movement' if node['presence'] else 'no movement'}"
        seen += ", cannot recognise a fall" * (not node["sees_falls"])
        news = node["problem"] or (seen if node["state"] == "ok" else "no samples yet")
        yield name if name == "pir" else f"pir {name}", node["state"], news
    if throttled := health["board"].get("throttled"):
        yield "board", "slowed", ", ".join(throttled)
    if health["reload_problem"]:
        yield "configuration", "not reloaded", health["reload_problem"]
    for name in health["stalled"]:
        yield name, "stalled", "the watchdog will restart the service"
    for pause in health["pauses"]:
        yield pause["room"] or "every room", "paused", f"until {pause['until']}, by {pause['by']}"


def _part(name: str, problem: str | None, otherwise: str) -> tuple[str, str, str]:
    return name, "fault" if problem else "ok", problem or otherwise


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
