from cmas_jax.metrics.registry import mix_weights  # noqa: F401
