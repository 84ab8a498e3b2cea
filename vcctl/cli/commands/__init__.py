"""One module for each command, at the path that is typed: `vcctl queue list` is `queue/list.py`."""
