from cmas_jax.metrics.overlap import _REPORTS_AT_ONCE, DocumentFrequencies, cider, is_scored, norm_parts, product_parts  # noqa: F401
