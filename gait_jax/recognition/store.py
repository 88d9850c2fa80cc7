"""Gallery storage: one SQLite database with mode 0600."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gait_jax.errors import UserError
from gait_jax.recognition.matches import EntryBatch
from gait_jax.recognition.names import get_name_key
from gait_jax.storage import FORMAT_VERSION, create_private_directory, require_format

FEATURE_DTYPE = np.dtype("<f4")
_FETCH_SIZE = 2048
_APPLICATION_ID = int.from_bytes(b"gait")
_TIMEOUT_SECONDS = 120  # For acquiring a lock held by another process.
_SCHEMA = (
    "CREATE TABLE model (file BLOB NOT NULL)",
    # Empty while the model's calibration applies; one row after `Gallery.calibrate`.
    "CREATE TABLE calibration (mean REAL NOT NULL, deviation REAL NOT NULL)",
    """CREATE TABLE entries (
        digest BLOB NOT NULL UNIQUE,
        name TEXT NOT NULL,
        features BLOB NOT NULL,
        picture BLOB NOT NULL
    )""",
    "CREATE INDEX by_name ON entries (name)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def decode_features(blobs: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(blobs), FEATURE_DTYPE).reshape(len(blobs), -1)


class Database(sqlite3.Connection):
    """A connection to a gallery, with the queries that several operations share."""

    def read_value(self, query: str, *parameters: Any) -> Any:
        """Returns the first column of the first row of `query`, or None if it has no rows."""
        return (self.execute(query, parameters).fetchone() or [None])[0]

    def list_names(self) -> list[str]:
        return [name for (name,) in self.execute("SELECT DISTINCT name FROM entries")]

    def count_identities(self) -> int:
        """Counts distinct name keys: release 0.3.1 stored each spelling as a separate name."""
        return len(set(map(get_name_key, self.list_names())))

    def read_peak_count(self) -> int:
        """Returns the maximum identity count since the last `calibrate`, which `forget` records."""
        has_table = self.read_value("SELECT 1 FROM sqlite_master WHERE name = 'peak'")
        stored_count = has_table and self.read_value("SELECT max(identity_count) FROM peak")
        return max(self.count_identities(), stored_count or 0)

    def read_entry_batches(self) -> Iterator[EntryBatch]:
        cursor = self.execute("SELECT rowid, name, features FROM entries")
        while rows := cursor.fetchmany(_FETCH_SIZE):
            row_ids, names, blobs = map(list, zip(*rows, strict=True))
            yield row_ids, names, decode_features(blobs)


def _validate_schema(database: Database, path: Path, create: bool) -> None:
    has_schema = database.read_value("PRAGMA schema_version")
    if not has_schema and not database.read_value("PRAGMA application_id"):
        if not create:
            raise UserError(f"The gallery {path} is empty. Run `gait-jax enroll` first.")
        path.chmod(0o600)
        for statement in _SCHEMA:
            database.execute(statement)
    if database.read_value("PRAGMA application_id") != _APPLICATION_ID:
        raise UserError(f"{path} is not a gallery: its application_id is another program's.")
    # Triggers and views execute SQL, which could loop indefinitely or copy deleted rows.
    query = "SELECT type, name FROM sqlite_master WHERE lower(type) NOT IN ('table', 'index')"
    if row := database.execute(query).fetchone():
        raise UserError(f"{path} has the {row[0]} {row[1]}; only tables and indexes are valid.")
    require_format(path, database.read_value("PRAGMA user_version"))


@contextlib.contextmanager
def open_transaction(path: Path, write: bool = False, create: bool = False) -> Iterator[Database]:
    """Yields a connection in an atomic transaction, with `secure_delete` enabled.

    `write` acquires the write lock. `create` also creates the file and the schema if absent.
    """
    if create:
        create_private_directory(path.parent)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    if not path.is_file():
        raise UserError(f"The gallery {path} does not exist. `gait-jax enroll` creates it.")
    try:
        connection = sqlite3.connect(
            path, timeout=_TIMEOUT_SECONDS, isolation_level=None, factory=Database
        )
        with contextlib.closing(connection) as database:
            for pragma in ("secure_delete = ON", "trusted_schema = OFF", "temp_store = MEMORY"):
                database.execute(f"PRAGMA {pragma}")
            database.execute("BEGIN IMMEDIATE" if write or create else "BEGIN")
            _validate_schema(database, path, create)
            if write or create:
                with contextlib.suppress(PermissionError):  # Only the owner can change the mode.
                    path.chmod(0o600)  # SQLite gives the journal the mode of the database.
            yield database
            database.commit()
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used as a gallery: {error}.") from None
