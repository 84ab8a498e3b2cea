"""Results as tables, terminal screens and JSON."""
