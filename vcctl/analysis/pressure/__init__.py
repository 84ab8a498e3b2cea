"""Which nodes are short of CPU or memory, and the least best-effort work whose going relieves them."""
