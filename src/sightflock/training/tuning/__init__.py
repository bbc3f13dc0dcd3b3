"""Gain tuning by CMA-ES."""
