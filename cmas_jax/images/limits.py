from cmas_jax.images.sources import MAX_FILE_BYTES  # noqa: F401
