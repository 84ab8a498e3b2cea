"""Submitting, suspending, deleting and replacing jobs."""
