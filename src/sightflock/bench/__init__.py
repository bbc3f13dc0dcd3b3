"""Benchmarks, each against its baselines."""
