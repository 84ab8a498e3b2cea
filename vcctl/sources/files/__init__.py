"""Snapshots, dumps and other files as a source."""
