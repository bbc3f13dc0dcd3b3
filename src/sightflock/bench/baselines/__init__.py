"""Baseline renderers."""
