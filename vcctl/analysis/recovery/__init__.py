"""Which long waits there are, and what would end them."""
