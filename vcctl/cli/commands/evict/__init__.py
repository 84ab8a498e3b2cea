"""`vcctl evict`."""
