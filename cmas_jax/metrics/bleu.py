from cmas_jax.metrics.overlap import bleu, guess_counts  # noqa: F401
