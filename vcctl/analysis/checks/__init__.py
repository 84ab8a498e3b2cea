"""The checks of `diagnose cluster` that have a subject of their own. `audit.py` runs them."""
