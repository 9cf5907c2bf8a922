from cmas_jax.data.phantoms import draw_chest  # noqa: F401
