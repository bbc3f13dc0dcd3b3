"""Ground truth from motion capture."""
