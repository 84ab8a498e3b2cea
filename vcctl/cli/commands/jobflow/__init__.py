"""`vcctl jobflow`."""
