"""Process-wide settings, made once before JAX's first computation."""

import ctypes
import platform

import jax

from cmas_jax.config.training import RuntimeConfig
from cmas_jax.files import cache_root

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """XLA allocates a step's scratch memory anew each time, and glibc would fetch it from the kernel page by page."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def start(config: RuntimeConfig) -> None:
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(cache_root(config.cache) / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    if (config.distributed or config.coordinator) and not jax.distributed.is_initialized():
        _join_peers(config)
    if jax.default_backend() == "cpu":
        reuse_freed_memory()


def _join_peers(config: RuntimeConfig) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from the training loop
    timeouts = {"heartbeat_timeout_seconds": config.peer_timeout, "shutdown_timeout_seconds": config.peer_timeout}
    if not config.coordinator:
        jax.distributed.initialize(**timeouts)  # type: ignore[arg-type]
        return
    jax.distributed.initialize(
        config.coordinator,
        config.processes,
        config.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=config.coordinator,
        **timeouts,  # type: ignore[arg-type]
    )
