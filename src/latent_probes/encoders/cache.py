"""The embedding cache: arrays in SQLite under keys that digest their inputs, and helpers that make such keys.

The cache is disposable but never misread. Each entry has a checksum over its key, dtype, shape and bytes. A damaged
file is rebuilt. If the disk cannot be written, entries are kept in memory for the run.
"""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from latent_probes.errors import ProbeError, one_line
from latent_probes.numerics.distances import Array

T = TypeVar("T")

DEFAULT_LIMIT = 4 * 10**9
_MEMORY_LIMIT = 128 * 10**6
_FILE = "arrays-1.sqlite"
# Times of last use have a table of their own, because SQLite rewrites a whole row to change one column.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS arrays (key TEXT PRIMARY KEY, layout TEXT, checksum INTEGER, data BLOB);
CREATE TABLE IF NOT EXISTS uses (key TEXT PRIMARY KEY, size INTEGER, used REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_use ON uses (used);
"""


def default_folder() -> Path | None:
    """The folder in LATENT_PROBES_CACHE, or else the user's cache folder. None if the variable is "off"."""
    from platformdirs import user_cache_path

    chosen = os.environ.get("LATENT_PROBES_CACHE") or user_cache_path("latent-probes")
    return None if chosen == "off" else Path(chosen).expanduser()


def digest(*parts: object) -> str:
    """A cache key for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def json_array(value: Any) -> Array:
    """The entry that `Cache.json_value` reads as this value."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def code_digest(files: Iterable[Path]) -> str:
    """A cache key for source files, so that a cached result is recomputed when its code changes."""
    return digest([zlib.crc32(file.read_bytes()) for file in sorted(files)])


@cache
def library_version(name: str) -> str | None:
    """The installed version of a distribution, or None. The library is not imported."""
    try:
        return version(name)
    except PackageNotFoundError:
        return None


def _checksum(key: str, layout: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(f"{key}{layout}".encode()))


class Cache:
    """Arrays by key. Past `limit` bytes, the least recently used are evicted. With no folder it is in memory."""

    def __init__(self, folder: Path | None, limit: int = DEFAULT_LIMIT) -> None:
        self.file = folder / _FILE if folder else None
        self.limit = limit
        self._memory_limit = _MEMORY_LIMIT
        #: A message for the user, if the cache file was damaged or could not be written.
        self.trouble: str | None = None
        self._db: sqlite3.Connection | None = None
        self._writable = True
        self._rebuilt = False
        self._memory: OrderedDict[str, Array] = OrderedDict()
        self._memory_size = 0
        #: Keys whose time of last use is updated at the next write.
        self._keys_read: set[str] = set()
        #: `has` is also called from the thread that reads ahead.
        self._lock = threading.Lock()

    def has(self, key: str) -> bool:
        query = "SELECT 1 FROM arrays WHERE key = ?"
        return key in self._memory or bool(self._on_disk(lambda db: db.execute(query, (key,)).fetchone()))

    def get(self, key: str) -> Array | None:
        """The stored array, or None if it is absent or fails its checksum."""
        if key in self._memory:
            self._memory.move_to_end(key)
            return self._memory[key]
        query = "SELECT CAST(layout AS BLOB), checksum, CAST(data AS BLOB) FROM arrays WHERE key = ?"
        row = self._on_disk(lambda db: db.execute(query, (key,)).fetchone())
        if not row:
            return None
        layout, data = (row[0] or b"").decode(errors="replace"), row[2] or b""
        if row[1] != _checksum(key, layout, data):
            self._write(lambda db: self._delete(db, [key]))
            return None
        self._keys_read.add(key)
        dtype, shape = json.loads(layout)
        return np.frombuffer(data, dtype).reshape(shape)

    def put(self, entries: Mapping[str, Array]) -> None:
        """Store all of the entries or none. An entry that is already there keeps its value."""

        def insert(db: sqlite3.Connection) -> None:
            for key, array in entries.items():
                layout, data = json.dumps([array.dtype.str, array.shape]), array.tobytes()
                row = (key, layout, _checksum(key, layout, data), data)
                db.execute("INSERT OR IGNORE INTO arrays VALUES (?, ?, ?, ?)", row)
                db.execute("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", (key, len(data), time.time()))

        if not self._write(insert):
            self._put_in_memory(entries)

    def _put_in_memory(self, entries: Mapping[str, Array]) -> None:
        for key, array in entries.items():
            if key not in self._memory:
                self._memory[key] = array
                self._memory_size += array.nbytes
        while self._memory_size > self._memory_limit:
            _, oldest = self._memory.popitem(last=False)
            self._memory_size -= oldest.nbytes

    def expect_outputs(self, count: int) -> None:
        """Raise the memory limit for `count` outputs per image, so that as many images fit as with one."""
        self._memory_limit = max(self._memory_limit, count * _MEMORY_LIMIT)

    def array(self, key: str, compute: Callable[[], Array]) -> Array:
        """The cached array, which is computed and stored if it is missing."""
        array = self.get(key)
        if array is None:
            array = compute()
            self.put({key: array})
        return array

    def json_value(self, key: str, compute: Callable[[], Any]) -> Any:
        """Like `array`, for a value that JSON can hold."""
        return json.loads(self.array(key, lambda: json_array(compute())).tobytes())

    def usage(self) -> tuple[int, int]:
        """The number of entries on disk, and the file's size in bytes."""
        if self.file is None or not self.file.exists():
            return 0, 0
        count = self._on_disk(lambda db: db.execute("SELECT count(*) FROM uses").fetchone()[0])
        return count or 0, self.file.stat().st_size

    def clear(self) -> None:
        """Remove the cache's own files, and nothing else in its folder."""
        self._disconnect()
        self._memory.clear()
        self._memory_size = 0
        try:
            for suffix in ("", "-journal") if self.file else ():
                Path(f"{self.file}{suffix}").unlink(missing_ok=True)
        except OSError as error:
            raise ProbeError(f"Cannot remove {self.file} ({one_line(error)}). Check its permissions.") from error

    def close(self) -> None:
        if self._keys_read:
            self._write(lambda db: None)  # saves the times of last use
        self._disconnect()

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _write(self, change: Callable[[sqlite3.Connection], None]) -> bool:
        """Apply a change in one transaction, and return whether it reached the disk."""

        def transaction(db: sqlite3.Connection) -> bool:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.executemany("UPDATE uses SET used = ? WHERE key = ?", [(time.time(), k) for k in self._keys_read])
                change(db)
                self._evict(db)
            self._keys_read.clear()
            return True

        return self._writable and bool(self._on_disk(transaction))

    def _evict(self, db: sqlite3.Connection) -> None:
        bytes_in_use = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        while db.execute(bytes_in_use).fetchone()[0] > self.limit:
            oldest = [key for (key,) in db.execute("SELECT key FROM uses ORDER BY used LIMIT 4")]
            if not oldest:
                break
            self._delete(db, oldest)

    @staticmethod
    def _delete(db: sqlite3.Connection, keys: list[str]) -> None:
        for table in ("arrays", "uses"):
            db.executemany(f"DELETE FROM {table} WHERE key = ?", [(key,) for key in keys])

    def _on_disk(self, action: Callable[[sqlite3.Connection], T]) -> T | None:
        """Run an action on the database. Returns None if there is no file, or it cannot be used."""
        with self._lock:
            return self._try_on_disk(action)

    def _try_on_disk(self, action: Callable[[sqlite3.Connection], T]) -> T | None:
        if self.file is None or (self._db is None and not self._writable):
            return None
        try:
            if self._db is None:
                self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds thumbnails of photos
                # The default rollback journal, unlike WAL, also works on network file systems.
                self._db = sqlite3.connect(self.file, timeout=60, isolation_level=None, check_same_thread=False)
                self._db.executescript("PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF;" + _SCHEMA)
            return action(self._db)
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
            if damaged and not self._rebuilt:
                self._rebuilt = True
                self.trouble = "The embedding cache was damaged, and has been rebuilt."
                with suppress(ProbeError):
                    self.clear()
                return self._try_on_disk(action)
            self._writable = False
            self.trouble = (
                f"The embedding cache cannot be written ({one_line(error)}), so new vectors last for this run "
                "only. Free some space, or choose another folder with --probe-cache."
            )
            return None
