"""CMAS (Jing et al., ACL 2019): a planner and two writers that share a global state."""
