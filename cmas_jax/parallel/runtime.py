"""Process-wide settings, made once before JAX's first computation."""

from cmas_jax.config.training import RuntimeConfig
from cmas_jax.io.files import cache_root
from cmas_jax.parallel.compilation_cache import keep_compiled_steps
from cmas_jax.parallel.memory import reuse_freed_memory


def start(config: RuntimeConfig) -> None:
    reuse_freed_memory()
    keep_compiled_steps(cache_root(config.cache) / "compiled")
