from cmas_jax.pages.report import frequent_sentences  # noqa: F401
