"""The systems that CMAS is compared with."""
