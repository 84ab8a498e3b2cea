"""`vcctl jobtemplate`."""
