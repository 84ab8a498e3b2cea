"""What the holds in a snapshot mean."""
