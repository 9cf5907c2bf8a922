"""Process-wide settings, made once before JAX's first computation."""

import ctypes
import platform

import jax

from cmas_jax.config.training import RuntimeConfig
from cmas_jax.files import cache_root
from cmas_jax.parallel.compilation_cache import keep_compiled_steps

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_freed_memory() -> None:
    """XLA allocates a step's scratch memory anew each time, and glibc would fetch it from the kernel page by page."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def start(config: RuntimeConfig) -> None:
    keep_compiled_steps(cache_root(config.cache) / "compiled")
    if jax.default_backend() == "cpu":
        reuse_freed_memory()
