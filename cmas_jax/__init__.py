"""Chest X-ray report generation in JAX. Research software, not for patient care."""
