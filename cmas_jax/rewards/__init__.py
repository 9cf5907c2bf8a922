"""REINFORCE's rewards."""
