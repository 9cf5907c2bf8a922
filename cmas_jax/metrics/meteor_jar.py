from cmas_jax.metrics.meteor import installed_jar  # noqa: F401
