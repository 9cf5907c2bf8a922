"""Flax modules. They see arrays only."""
