"""Accuracy beside other tools, on public tables: `python -m benchmarks.accuracy --help`."""
