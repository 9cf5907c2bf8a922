"""What `cmas_jax.train`, `load`, `score`, `compare` and `label` do. The commands are shells over these."""
