from cmas_jax.evaluation.controls import Reports  # noqa: F401
