"""Tells glibc what to do with memory that nothing uses."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # from malloc.h


def share_one_heap() -> None:
    """Otherwise each thread grows a heap of its own, whose gaps no other thread can fill."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    """What loading leaves behind would otherwise stay resident for days."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Otherwise a training step's large tensors go back to the kernel, and return page by page."""
    if platform.libc_ver()[0] == "glibc":  # a workstation may be a Mac
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
