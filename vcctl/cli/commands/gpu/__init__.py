"""`vcctl gpu`."""
