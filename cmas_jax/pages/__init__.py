"""A run's results, or predictions, as one offline HTML file."""
