"""General-purpose utilities, independent of the flight domain."""
