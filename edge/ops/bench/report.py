"""The figures of `bench` as a table and as a plot. The plot is SVG, which needs no library."""

from html import escape

from edge.ops.bench.measure import Figures

_LEFT, _WIDTH, _PANEL_HEIGHT = 80, 560, 90
_CURVES = {"fps": "Frames per second", "temperature_c": "Temperature, °C", "power_w": "Power, W"}


def table(figures: Figures) -> str:
    rows = {
        "Model": "{model}, {input}, {precision}",
        "Machine": "{cpu}, {cores} cores",
        "Back end": "{backend}, {streams} streams of {threads} threads",
        "Source": "{source}, {frames} frames in {seconds:.1f} s",
        "Rate": "{fps:.1f} FPS" + (", limited by the camera" if figures["live"] else ""),
        "CPU": "{cpu_percent}% of one core, {cpu_ms_per_frame:.1f} ms a frame",
        "Memory": "{rss_mb:.0f} MB at the peak",
        "Cameras": "{cameras} like this source at {camera_fps:g} FPS, with every frame inferred",
    }
    facts = {name: text.format(**figures) for name, text in rows.items()}
    facts["Board"] = _board(figures["board"])
    if figures["problem"]:
        facts["Problem"] = figures["problem"]
    lines = [f"{name:<10}{text}" for name, text in facts.items()]
    lines += ["", f"{'One stream, ms':<22}{'p50':>8}{'p95':>8}{'p99':>8}"]
    latency = {rank: figures[f"latency_ms_{rank}"] for rank in ("p50", "p95", "p99")}
    for stage, times in {**figures["stages_ms"], "frame in to boxes out": latency}.items():
        lines.append(f"{stage:<22}" + "".join(f"{ms:8.2f}" for ms in times.values()))
    return "\n".join(lines)


def _board(board: Figures) -> str:
    parts = [
        f"up to {board[name]:.1f} {unit}"
        for name, unit in (("temperature_c", "C"), ("power_w", "W"))
        if name in board
    ]
    if "throttled" in board:
        parts.append(", ".join(board["throttled"]).upper() or "not throttled")
    return "; ".join(parts) or "reports no temperature, throttling or power"


def plot(figures: Figures) -> str:
    title = "{model} on {backend} {precision}: {fps:.1f} FPS".format(**figures)
    parts = [_text(_LEFT, 24, title, 'font-size="16"'), *_stage_bars(figures["stages_ms"], top=56)]
    top = 200
    for key, name in _CURVES.items():
        if samples := [sample for sample in figures["timeline"] if key in sample]:
            parts += _curve(name, samples, key, top)
            top += _PANEL_HEIGHT + 56
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 {top - 20}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(parts)}</svg>\n"
    )


def _stage_bars(stages: dict[str, dict[str, float]], top: int) -> list[str]:
    scale = _WIDTH / max(times["p95"] for times in stages.values())
    parts = [_text(_LEFT, top, "One stream: median (dark) and 95th percentile (light)")]
    for row, (stage, times) in enumerate(stages.items()):
        y = top + 10 + 24 * row
        for rank, colour in (("p95", "#b7d3ee"), ("p50", "#1f6fb5")):
            width = times[rank] * scale
            parts.append(
                f'<rect x="{_LEFT}" y="{y}" width="{width:.1f}" height="18" fill="{colour}"/>'
            )
        label = f"{times['p50']:.2f} / {times['p95']:.2f} ms"
        parts += [_text(10, y + 13, stage), _text(_LEFT + times["p95"] * scale + 6, y + 13, label)]
    return parts


def _curve(name: str, samples: list[Figures], key: str, top: int) -> list[str]:
    """Samples taken while the board was throttled get a red dot."""
    highest, end = max(1, *(sample[key] for sample in samples)), samples[-1]["time"]
    bottom = top + _PANEL_HEIGHT
    points = [
        (_LEFT + _WIDTH * sample["time"] / end, bottom - _PANEL_HEIGHT * sample[key] / highest)
        for sample in samples
    ]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return [
        _text(_LEFT, top - 10, name),
        _text(_LEFT - 6, top + 4, f"{highest:g}", 'text-anchor="end"'),
        _text(_LEFT - 6, bottom, "0", 'text-anchor="end"'),
        _text(_LEFT + _WIDTH, bottom + 14, f"{end:g} s", 'text-anchor="end"'),
        f'<path d="M{_LEFT},{top} V{bottom} h{_WIDTH}" fill="none" stroke="#888"/>',
        f'<polyline points="{path}" fill="none" stroke="#1f6fb5" stroke-width="2"/>',
        *(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" '
            f'fill="{"#c62828" if sample.get("throttled") else "#1f6fb5"}"/>'
            for (x, y), sample in zip(points, samples, strict=True)
        ),
    ]


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'
