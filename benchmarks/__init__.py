"""Benchmarks: `scripts/benchmark --help`."""
