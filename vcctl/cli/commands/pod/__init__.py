"""`vcctl pod`."""
