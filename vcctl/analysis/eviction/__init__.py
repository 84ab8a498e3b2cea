"""What evicting would do, what must not be evicted, and the plans of the commands that evict."""
