from cmas_jax.parallel.runtime import reuse_freed_memory  # noqa: F401
