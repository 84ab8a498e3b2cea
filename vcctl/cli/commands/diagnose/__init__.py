"""`vcctl diagnose`."""
