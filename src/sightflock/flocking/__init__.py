"""Flocking control laws and graph controllers."""
