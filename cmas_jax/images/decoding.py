from cmas_jax.data.images import read_for_viewing, read_image  # noqa: F401
