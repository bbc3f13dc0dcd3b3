"""Runs, metrics and studies."""
