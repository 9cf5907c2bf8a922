"""Every config field, its default and its check."""
