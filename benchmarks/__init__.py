"""Benchmarks. `python -m benchmarks --help` describes the comparison with other engines."""
