"""Evictions, holds and reservations."""
