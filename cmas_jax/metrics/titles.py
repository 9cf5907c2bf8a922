from cmas_jax.metrics.scorer import plugin_keys, title_of  # noqa: F401
