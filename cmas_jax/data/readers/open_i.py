from cmas_jax.data.readers.iu_xray import read_open_i_tar  # noqa: F401
