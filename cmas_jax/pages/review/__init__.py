"""`cmas-jax review`: a local app to browse a run's studies, try an image, and rate reports blind."""
