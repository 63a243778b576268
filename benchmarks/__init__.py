"""Benchmarks, each run by `scripts/benchmark`."""
