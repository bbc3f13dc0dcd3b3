import shutil
from pathlib import Path

import pytest


@pytest.fixture
def source_copy(tmp_path):
    """Return a copy of the checkout, so that build artifacts stay out of the original."""
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs", "test")
    return shutil.copytree(Path(__file__).parents[2], tmp_path / "source", ignore=ignore)
