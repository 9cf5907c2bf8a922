"""One reader for each layout of archive."""
