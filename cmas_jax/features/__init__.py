"""Frozen image features and their cache."""
