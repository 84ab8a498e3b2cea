"""The test harness. `tests/conftest.py` says how to use it."""
