"""The GPU tables and the map."""
