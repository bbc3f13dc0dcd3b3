"""Messages and parameters."""
