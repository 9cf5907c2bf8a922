"""Keeps a CPU step's scratch memory in the process.

XLA allocates it anew for each step, and glibc would fetch it from the kernel page by page, which can take a third
of the step.
"""

import ctypes
import functools
import importlib.util
import mmap
import os
import platform
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_KEPT = 2**29
_JUMP = 2**27
_STEPS_TO_SETTLE = 2


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None unless the CPU computes. JAX is not asked, as that would start its threads."""
    has_accelerator = any(importlib.util.find_spec(plugin) for plugin in ("jax_plugins", "libtpu"))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    return ctypes.CDLL(None) if on_cpu and platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Call this before JAX starts its threads: one that has an arena of its own maps large blocks regardless."""
    if glibc := _glibc():
        for option, value in ((_M_MMAP_THRESHOLD, _LARGEST_KEPT), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            glibc.mallopt(option, value)


class HeapWatch:
    """Now and then glibc passes over the freed scratch block and takes a new one. This gives the old one back."""

    def __init__(self) -> None:
        self._resident, self._settling = 0, 0

    def between_steps(self) -> None:
        if glibc := _glibc():
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            if self._settling:  # the block in use may have gone back too, and its return is no growth
                self._settling -= 1
            elif resident > self._resident + _JUMP:
                glibc.malloc_trim(0)
                self._settling = _STEPS_TO_SETTLE
            self._resident = resident
