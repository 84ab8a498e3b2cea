"""A live cluster as a source: lists and watches."""
