"""`vcctl scheduler`."""
