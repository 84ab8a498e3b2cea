"""`vcctl podgroup`."""
