"""The progress bar for simulated flights."""

from typing import NoReturn

from tqdm import tqdm


def create_progress_bar(label: str, total: float) -> "tqdm[NoReturn]":
    """Return a progress bar on stderr that appears after 1 s."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    return tqdm(total=total, desc=label, bar_format=layout, delay=1, mininterval=0.5, leave=False)
