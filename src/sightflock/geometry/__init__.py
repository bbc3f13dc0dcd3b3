"""Frames, rotations and the cube map."""
