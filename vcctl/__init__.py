"""A command-line tool for GPU clusters scheduled by Volcano."""

__version__ = "0.3.0"
