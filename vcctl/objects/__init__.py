"""Typed, inert Kubernetes and Volcano objects, holding only the fields that vcctl reads."""
