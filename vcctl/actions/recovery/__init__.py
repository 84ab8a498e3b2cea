"""Acting on long waits: telling people, and remedies."""
