from cmas_jax.data.readers.public_sets import read_chestxray14  # noqa: F401
