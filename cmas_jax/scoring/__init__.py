"""`score`, `compare` and `label`: any system's files of reports, paired with references. It needs no JAX."""
