"""Times vcctl's commands beside their peers, on a real API server. See docs/benchmarks.md."""
