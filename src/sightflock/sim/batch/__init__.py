"""Batched in-process simulation."""
