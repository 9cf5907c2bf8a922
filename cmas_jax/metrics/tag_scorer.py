from cmas_jax.metrics.tags import TagScorer, headings, tags_to_score  # noqa: F401
