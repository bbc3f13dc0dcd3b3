"""The DAgger training loop."""
