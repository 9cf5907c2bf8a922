from cmas_jax.inference.studies import Studies as StudyPixels  # noqa: F401
