"""A command-line tool for GPU clusters scheduled by Volcano."""

__version__ = "0.2.0"
