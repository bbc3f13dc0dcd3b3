"""Policies: from an observation to a velocity."""
