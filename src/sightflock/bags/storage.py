"""Sequential bag readers. They ignore the trailing index, which is missing after a power loss."""

import bz2
import io
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import IO, cast

import lz4.frame
import zstandard
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import StreamReader, breakup_chunk

SUFFIXES = (".bag", ".db3", ".db3.zstd", ".mcap", ".mcap.zstd")
MAX_RECORD_BYTES = 256 * 2**20

_ROS1_MAGIC, _ZSTD_MAGIC = b"#ROSBAG V2.0\n", b"\x28\xb5\x2f\xfd"
_ROS1_MESSAGE, _ROS1_HEADER, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x03", b"\x05", b"\x07"

# Raised on truncated or corrupt data. lz4 raises RuntimeError, and bz2 raises OSError.
CORRUPTION_ERRORS = (
    *(EOFError, ValueError, LookupError, OverflowError, RuntimeError, OSError, struct.error),
    *(McapError, sqlite3.DatabaseError, zstandard.ZstdError),
)


@dataclass(frozen=True)
class Channel:
    topic: str
    type: str
    ros1: bool
    definition: str  # Empty if the file embeds no definition.


Record = tuple[Channel, float, bytes]  # Channel, log time in seconds, serialized message.


def _read_exact(file: IO[bytes], size: int) -> bytes:
    if size > MAX_RECORD_BYTES or len(data := file.read(size)) < size:
        raise EOFError
    return data


def _read_ros1_blocks(file: IO[bytes]) -> Iterator[bytes]:
    while size := file.read(4):
        yield _read_exact(file, *struct.unpack("<I", size))


def _parse_ros1_fields(block: bytes) -> dict[bytes, bytes]:
    return dict(field.split(b"=", 1) for field in _read_ros1_blocks(io.BytesIO(block)))


def _read_ros1(file: IO[bytes], channels: dict[bytes, Channel]) -> Iterator[Record]:
    blocks, closed = _read_ros1_blocks(file), True
    for block, data in zip(blocks, blocks, strict=True):
        header = _parse_ros1_fields(block)
        if (kind := header[b"op"]) == _ROS1_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            yield channels[header[b"conn"]], seconds + nanoseconds * 1e-9, data
        elif kind == _ROS1_CONNECTION:
            fields = _parse_ros1_fields(data)
            texts = header[b"topic"], fields[b"type"], fields[b"message_definition"]
            topic, name, definition = (text.decode() for text in texts)
            channels[header[b"conn"]] = Channel(topic, name, True, definition)
        elif kind == _ROS1_CHUNK:
            opener = {b"bz2": bz2.open, b"lz4": lz4.frame.open}.get(header[b"compression"])
            chunk = io.BytesIO(data)
            yield from _read_ros1(opener(chunk) if opener else chunk, channels)
        elif kind == _ROS1_HEADER:
            closed = any(header[b"index_pos"])
    if not closed:
        raise EOFError


def _read_mcap_records(file: IO[bytes]) -> Iterator[records.McapRecord]:
    # StreamReader limits a record's size, but not the field lengths declared inside a record.
    limited = cast(IO[bytes], SimpleNamespace(read=partial(_read_exact, file)))
    reader = StreamReader(limited, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES)
    for record in reader.records:
        if not isinstance(record, records.Chunk):
            yield record
        elif record.uncompressed_size > MAX_RECORD_BYTES:
            raise ValueError
        else:
            yield from breakup_chunk(record, validate_crc=True)


def _read_mcap(file: IO[bytes]) -> Iterator[Record]:
    schemas: dict[int, tuple[str, str]] = {}
    channels: dict[int, Channel] = {}
    for record in _read_mcap_records(file):
        if isinstance(record, records.Message):
            yield channels[record.channel_id], record.log_time * 1e-9, record.data
        elif isinstance(record, records.Schema):
            schemas[record.id] = record.name, record.data.decode(errors="replace")
        elif isinstance(record, records.Channel):
            name, definition = schemas.get(record.schema_id, ("unknown", ""))
            ros1 = record.message_encoding == "ros1"
            channels[record.id] = Channel(record.topic, name, ros1, definition)


def _read_sqlite(path: Path, *, writable: bool = False) -> Iterator[Record]:
    database_uri = path.absolute().as_uri() + ("" if writable else "?immutable=1")
    with closing(sqlite3.connect(database_uri, uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # Or SQLite rejects a truncated file.
        definitions = {}
        with suppress(sqlite3.OperationalError):  # Bags before ROS 2 Iron lack this table.
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
            definitions = dict(database.execute(query))
        channels = {
            topic_id: Channel(topic, name, False, definitions.get(name, ""))
            for topic_id, topic, name in database.execute("SELECT id, name, type FROM topics")
        }
        query = "SELECT topic_id, timestamp, data FROM messages ORDER BY id"
        for topic_id, time_ns, data in database.execute(query):
            yield channels[topic_id], time_ns * 1e-9, data


def _read_sqlite_copy(file: IO[bytes], logs: list[Path]) -> Iterator[Record]:
    """Read a copy: SQLite needs an uncompressed file, and modifies it to recover a journal."""
    with tempfile.TemporaryDirectory() as directory:
        with (copy := Path(directory) / "bag.db3").open("wb") as destination:
            shutil.copyfileobj(file, destination)
        for log in logs:
            shutil.copyfile(log, copy.with_suffix(log.suffix))
        yield from _read_sqlite(copy, writable=True)


def read_records(path: Path) -> Iterator[Record]:
    """Yield the file's records; raise one of `CORRUPTION_ERRORS` at truncated or corrupt data."""
    compressed = path.suffix.lower() == ".zstd"
    logs = [log for suffix in ("-wal", "-journal") if (log := Path(f"{path}{suffix}")).exists()]
    with zstandard.open(path, "rb") if compressed else path.open("rb") as file:
        name = path.name.lower().removesuffix(".zstd")
        if name.endswith(".db3"):
            yield from _read_sqlite_copy(file, logs) if compressed or logs else _read_sqlite(path)
        elif name.endswith(".mcap"):
            yield from _read_mcap(file)
        elif file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
            yield from _read_ros1(file, {})
        else:
            raise ValueError


def decompress_message(channel: Channel, data: bytes) -> bytes:
    """Undo rosbag2's per-message compression. No CDR message starts with the Zstandard magic."""
    if channel.ros1 or not data.startswith(_ZSTD_MAGIC):
        return data
    return zstandard.ZstdDecompressor().stream_reader(data).read(MAX_RECORD_BYTES)
