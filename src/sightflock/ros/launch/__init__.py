"""Process lists and their startup."""
