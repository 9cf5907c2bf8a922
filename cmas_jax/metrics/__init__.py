"""Scores of reports, and the rewards and voting built on them."""
