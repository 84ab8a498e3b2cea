"""`evict pressure`: reading what a plan needs, carrying it out, and repeating that."""
