from cmas_jax.metrics.clinical import frequent_terms  # noqa: F401
