"""Gazebo Harmonic: generated worlds, and the bridge that steps them."""
