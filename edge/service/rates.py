"""How fast one camera is being served."""

import statistics
import time
from collections import deque

_WINDOW_S = 5.0


class Rates:
    def __init__(self, decoded: int = 0) -> None:
        self.inferred = 0
        self._latencies: deque[float] = deque(maxlen=100)
        self._counts: deque[tuple[float, int, int]] = deque([(time.monotonic(), 0, decoded)])
        self.fps = self.source_fps = 0.0

    def count(self, captured_at: float) -> None:
        self.inferred += 1
        self._latencies.append(time.monotonic() - captured_at)

    def sample(self, now: float, decoded: int) -> None:
        while len(self._counts) > 1 and now - self._counts[1][0] > _WINDOW_S:
            self._counts.popleft()
        then, inferred_then, decoded_then = self._counts[0]
        self.fps = (self.inferred - inferred_then) / max(now - then, 1)
        self.source_fps = (decoded - decoded_then) / max(now - then, 1)
        self._counts.append((now, self.inferred, decoded))

    def as_json(self) -> dict[str, float | None]:
        latencies = self._latencies.copy()
        return {
            "fps": round(self.fps, 1),
            "source_fps": round(self.source_fps, 1),
            "frames": self.inferred,
            "latency_ms": round(1000 * statistics.median(latencies), 1) if latencies else None,
        }
