"""One loop, and the objectives that it trains."""
