"""YAML parsing, atomic file writes and output directories."""

import errno
import itertools
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, constructor
from ruamel.yaml.error import MarkedYAMLError

from sightflock.utils.errors import SightflockError

MAX_YAML_BYTES = 64 * 1024
_YAML_HINT = "expected one 'name: value' per line, indented with spaces"
PARTIAL_GLOB = ".*.[0-9]*.partial"  # Left by `create_file_atomically` if the process is killed.


class _Constructor(constructor.SafeConstructor):
    """A safe constructor that lowercases keys, and rejects duplicate keys and alias bombs."""

    def construct_document(self, node: Node) -> Any:
        @cache  # Visits an aliased node once, but counts it once per alias.
        def normalize_nodes(element: Node | tuple[Node, ...]) -> int:
            children, keys = element if isinstance(element, tuple) else element.value, set()
            for key_node, _ in element.value if isinstance(element, MappingNode) else ():
                key = key_node.value = self.construct_scalar(key_node).lower()
                if key in keys:
                    raise MarkedYAMLError(None, None, f"{key} is given twice", key_node.start_mark)
                keys.add(key)
                key_node.tag = f"tag:yaml.org,2002:{'merge' if key == '<<' else 'str'}"
            return 1 if isinstance(children, str) else 1 + sum(map(normalize_nodes, children))

        if normalize_nodes(node) > MAX_YAML_BYTES:  # Only aliases give more nodes than bytes.
            problem = "its aliases (*name) repeat too many values"
            raise MarkedYAMLError(None, None, problem, node.start_mark)
        return super().construct_document(node)


def parse_yaml(text: str | bytes, source: str) -> dict[str, Any]:
    """Parse a YAML 1.2 mapping; `source` identifies it in error messages."""
    if len(text) > MAX_YAML_BYTES:
        raise SightflockError(f"{source} exceeds {MAX_YAML_BYTES // 1024} KiB: check the path")
    loader = YAML(typ="safe", pure=True)  # The optional C parser implements YAML 1.1.
    loader.Constructor = _Constructor
    _Constructor.add_constructor("tag:yaml.org,2002:opencv-matrix", _Constructor.construct_yaml_map)
    loader.composer.warn_double_anchors = False  # YAML allows an anchor to be redefined.
    try:
        values = loader.load(text)
    except MarkedYAMLError as error:
        mark, problem = error.problem_mark, error.problem
        if mark and "\N{NO-BREAK SPACE}" in (mark.buffer or ""):
            problem = f"{problem}, possibly due to a no-break space pasted from a web page"
        location = f"{source}, line {mark.line + 1 if mark else 1}"
        raise SightflockError(f"{location}: {problem}; {_YAML_HINT}") from error
    except Exception as error:  # Deep nesting and invalid tagged scalars raise built-in types.
        raise SightflockError(f"{source} is not readable YAML in UTF-8: {_YAML_HINT}") from error
    if not isinstance(values, dict):
        problem = "empty" if values is None else "not a YAML mapping"
        raise SightflockError(f"{source} is {problem}: {_YAML_HINT}")
    return values


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML mapping from `path`, ignoring its version directive, such as OpenCV's."""
    if not path.is_file():
        raise SightflockError(f"{path} is not a file: check the path")
    with path.open("rb") as file:
        text = file.read(MAX_YAML_BYTES + 1)
    return parse_yaml(text.replace(b"%YAML", b"#YAML", 1), str(path))


@contextmanager
def wrap_read_errors(path: Path, hint: str = "copy it again") -> Iterator[None]:
    """Convert the library-specific exceptions of a corrupt `path` to `SightflockError`."""
    try:
        yield
    except SightflockError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # An I/O error. EINVAL is instead a seek to a corrupt header's offset.
        raise SightflockError(f"{path} is damaged ({error}): {hint}") from error


@contextmanager
def create_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success; a crash leaves `path` unchanged."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty, hidden directory that is renamed to `path` on success."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # Left by a crashed worker.
    partial.mkdir(parents=True)
    try:
        yield partial
        if not path.exists():  # A worker may crash after the rename, and its job is retried.
            partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_atomically(path: Path, content: bytes) -> None:
    with create_file_atomically(path) as partial:
        partial.write_bytes(content)


def get_cache_directory() -> Path:
    """Return the directory for files that can be rebuilt or downloaded again."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return directory.absolute() / "sightflock"


def create_output_directory(requested: Path | None, label: str) -> Path:
    """Create `requested`, which must be new or empty, or else a unique directory in `runs/`."""
    if requested is not None:
        entries = set(requested.iterdir()) if requested.is_dir() else {requested}
        if requested.exists() and entries - set(requested.glob(PARTIAL_GLOB)):
            cause = f"{requested} is not an empty directory and is never overwritten"
            raise SightflockError(f"{cause}: choose another --out")
        requested.mkdir(parents=True, exist_ok=True)
        return requested
    stem = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{label}"
    for attempt in itertools.count(1):
        with suppress(FileExistsError):
            (directory := Path(stem if attempt == 1 else f"{stem}-{attempt}")).mkdir(parents=True)
            break
    return directory
