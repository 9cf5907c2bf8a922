"""Other systems' files of reports and labels. Reading them needs no JAX."""
