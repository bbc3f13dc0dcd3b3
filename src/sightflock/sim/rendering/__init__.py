"""Image rendering."""
