"""JAX's persistent cache of compiled steps, made safe for jobs that race or are killed."""

import contextlib
from pathlib import Path

import jax
from jax._src.lru_cache import LRUCache

from cmas_jax.io.files import remove_partial_files, write_bytes

_put_in_place = LRUCache.put


def keep_compiled_steps(default_folder: Path) -> None:
    """A folder that the user gave JAX comes first."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(default_folder))
        remove_partial_files(default_folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
    LRUCache.put = _put_whole  # type: ignore[method-assign,assignment]


def _put_whole(cache: LRUCache, key: str, value: bytes) -> None:
    """JAX writes an entry in place and never replaces it, so one that is cut short would warn in every later run."""
    if cache.eviction_enabled:
        _put_in_place(cache, key, value)
    else:
        with contextlib.suppress(OSError):  # it only saves time, and a full disk is reported by the work that needs it
            write_bytes(cache.path / f"{key}-cache", value)
