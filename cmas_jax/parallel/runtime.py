"""How a process sets JAX up before its first computation, and what it says of its devices and its compiling."""

import contextlib
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
from etils import epath
from jax.experimental.compilation_cache import compilation_cache

from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.io.files import cache_root
from cmas_jax.parallel import hosts
from cmas_jax.parallel.memory import reuse_freed_memory

_logger = logging.getLogger(__name__)


def start(config: RuntimeConfig) -> None:
    """Compiled steps are kept in our cache, unless the user gave JAX a folder for them."""
    reuse_freed_memory()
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
