"""From an archive on disk to prepared studies and batches."""
