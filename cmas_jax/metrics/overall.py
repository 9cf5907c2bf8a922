from cmas_jax.metrics.overlap import overall_scores  # noqa: F401
