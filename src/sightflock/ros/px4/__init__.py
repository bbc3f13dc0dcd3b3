"""The PX4 boundary."""
