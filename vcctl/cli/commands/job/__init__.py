"""`vcctl job`."""
