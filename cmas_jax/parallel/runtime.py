"""How a process sets up JAX and its memory before it computes, and what it says of its devices and its compiling."""

import contextlib
import ctypes
import functools
import importlib.util
import logging
import mmap
import os
import platform
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
from etils import epath
from jax.experimental.compilation_cache import compilation_cache

from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.io.files import cache_root
from cmas_jax.parallel import hosts

_logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # options of glibc's mallopt
_LARGEST_KEPT_BYTES = 2**29
_SUDDEN_GROWTH_BYTES = 2**27
_STEPS_TO_SETTLE = 2


def start(config: RuntimeConfig, large_steps: bool = True) -> None:
    """Compiled steps are kept in our cache, unless the user gave JAX a folder for them."""
    reuse_freed_memory(large_steps)
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_root(config.cache) / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    # Keeping them only saves time, and a full disk is reported by the work that needs it.
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")


def keep_compiled_steps_only_if_shared() -> None:
    """Every process of a job calls this, before it compiles anything.

    Process 0 alone writes compiled steps. With a folder on each node, it alone would skip compiling after a restart,
    and the others would wait a day for its share of XLA's autotuning.
    """
    folder = jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_enable_compilation_cache", False)  # asking the other processes compiles too
    if not all(hosts.gather_json(bool(folder))):
        return
    if hosts.all_see(epath.Path(folder)):
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
    elif hosts.is_lead():
        _logger.info("To keep compiled steps, set JAX_COMPILATION_CACHE_DIR to a folder that every process sees.")


def log_devices() -> None:
    """A job that was meant for a GPU runs on the CPU without an error, if JAX was installed without CUDA."""
    kinds = Counter(device.device_kind for device in jax.devices())
    devices = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
    processes = f", in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    _logger.info("Backend: %s. Devices: %s%s.", jax.default_backend(), devices, processes)


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union: tracing a function includes tracing those that it calls."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total


@contextlib.contextmanager
def compile_clock() -> Iterator[Callable[[], float]]:
    """Gives a function that returns the seconds spent so far on tracing, compiling and loading compiled steps."""
    spans = []

    def note(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start_time, end_time))

    jax.monitoring.register_event_time_span_listener(note)
    try:
        yield lambda: covered(spans)
    finally:
        jax.monitoring.unregister_event_time_span_listener(note)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None unless the CPU computes. JAX is not asked, as that would start its threads."""
    has_accelerator = any(importlib.util.find_spec(plugin) for plugin in ("jax_plugins", "libtpu"))
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu" or not has_accelerator
    return ctypes.CDLL(None) if on_cpu and platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory(large_steps: bool = True) -> None:
    """Keeps a CPU step's scratch memory in the process.

    XLA allocates it anew for each step, and glibc would fetch it from the kernel page by page, which can take a third
    of the step. Call this before JAX starts its threads: one with an arena of its own maps large blocks regardless.
    Sharing one arena makes compiling a third slower, so only `large_steps` do.
    """
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_BYTES)
        glibc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        if large_steps:
            glibc.mallopt(_M_ARENA_MAX, 1)


class HeapWatch:
    """Now and then glibc passes over the freed scratch block and takes a new one. This gives the old one back."""

    def __init__(self) -> None:
        self._resident, self._settling = 0, 0

    def between_steps(self) -> None:
        if glibc := _glibc():
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
            if self._settling:  # the block in use may have gone back too, and its return is no growth
                self._settling -= 1
            elif resident > self._resident + _SUDDEN_GROWTH_BYTES:
                glibc.malloc_trim(0)
                self._settling = _STEPS_TO_SETTLE
            self._resident = resident
