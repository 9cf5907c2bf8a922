"""What `cmas-jax check` finds in an archive."""
