"""Simulated ROS endpoints."""
