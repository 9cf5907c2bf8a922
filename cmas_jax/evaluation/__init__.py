"""Scores beside their controls."""
