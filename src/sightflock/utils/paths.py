"""The conversion of user input to paths. Imports stay light for a fast `--help`."""

import os
from pathlib import Path

from sightflock.utils.errors import SightflockError


def parse_path(text: str | os.PathLike[str]) -> Path:
    """Expand `~`, which no shell does in `--out=~/flights`, a launch argument or a YAML file."""
    path = os.path.expanduser(text)  # noqa: PTH111 (`Path.expanduser` also expands `./~name`)
    if (prefix := path.partition("/")[0]).startswith("~") and not Path(prefix).exists():
        raise SightflockError(f"{path}: no home directory for '{prefix}': give an absolute path")
    return Path(path)
