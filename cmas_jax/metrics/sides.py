from cmas_jax.metrics.clinical import Sides, joined_sides, sides_conflict, sides_of  # noqa: F401
