from cmas_jax.text.faults import BLANK, is_garbled  # noqa: F401
