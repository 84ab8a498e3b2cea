"""What GPU exporters, node agents and YARN report."""
