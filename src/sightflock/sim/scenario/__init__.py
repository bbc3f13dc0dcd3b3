"""Scenario definitions and fault injection."""
