"""Keeps glibc from holding on to memory that nothing uses."""

import ctypes
import gc

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Otherwise each thread grows a heap of its own, whose gaps no other thread can fill."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    """What loading leaves behind would otherwise stay resident for days."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
