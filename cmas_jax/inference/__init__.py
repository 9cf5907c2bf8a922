"""A run and images give reports."""
