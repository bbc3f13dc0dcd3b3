"""The `sightflock` command."""
