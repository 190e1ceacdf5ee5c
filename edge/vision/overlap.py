"""An ordered, bounded, parallel `map` over a source that may be live or endless."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_END = object()
_JOIN_S = 2.0  # A worker may be stuck on a silent camera; it is a daemon, and is left behind.


def overlapped(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Yield `work(item)` in order; an error in either is raised after the results before it.

    Each worker fetches its own item when it comes free. So a result never waits for the next item
    to arrive, as it would with an executor, and a live source is read no earlier than needed.
    """
    source = iter(items)
    turn = threading.Lock()
    room = threading.Semaphore(2 * workers)
    pending: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    stopping = threading.Event()

    def work_until_stopped() -> None:
        while room.acquire() and not stopping.is_set():
            result: Future[Any] = Future()
            try:
                with turn:
                    pending.put(result)
                    item: Any = _END if stopping.is_set() else next(source, _END)
                result.set_result(_END if item is _END else work(item))
                del item  # or it would be held while this worker waits for room
            except BaseException as error:
                result.set_exception(error)

    threads = [threading.Thread(target=work_until_stopped, daemon=True) for _ in range(workers)]
    for thread in threads:
        thread.start()
    try:
        while (result := pending.get().result()) is not _END:
            room.release()
            yield result
    finally:
        stopping.set()
        room.release(workers)
        deadline = time.monotonic() + _JOIN_S
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
