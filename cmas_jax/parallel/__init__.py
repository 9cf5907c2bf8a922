"""The device mesh, and what moves between hosts."""
