"""From an image file to pixels, and what the pixels alone show."""
