"""Queues, their shares, and what a change would do."""
