"""The same stream of jobs under Volcano's real scheduler, with and without `vcctl recover --watch`."""
