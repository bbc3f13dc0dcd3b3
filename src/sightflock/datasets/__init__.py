"""The dataset format, without torch."""
