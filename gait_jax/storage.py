"""Owner-only, atomic writes, and JSON files with a format version."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gait_jax.errors import UserError, wrap_read_errors

FORMAT_VERSION = 1
RESTORE_HINT = "It is damaged. Restore it from a backup."
TEMPORARY_PREFIX = ".partial-"


def create_private_directory(path: Path) -> None:
    """Creates `path` and its missing parents with mode 0700. Existing directories keep theirs."""
    for directory in (*reversed(path.parents), path):
        if not directory.is_dir():
            directory.mkdir(mode=0o700, exist_ok=True)


def restrict_to_owner(path: Path) -> None:
    """Sets mode 0600 on files and 0700 on directories, recursively. For third-party output."""
    for entry in (path, *path.rglob("*")):
        if not entry.is_symlink():
            entry.chmod(0o700 if entry.is_dir() else 0o600)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a temporary path that replaces `path`, owner-only, if the block succeeds.

    The temporary path has the name of `path`, does not exist yet, and is in a new directory with
    mode 0700. The block creates a file there, or a directory, which can only replace an absent or
    empty one. Missing parents of `path` are created.
    """
    create_private_directory(path.parent)
    try:
        with tempfile.TemporaryDirectory(
            prefix=TEMPORARY_PREFIX, dir=path.parent, ignore_cleanup_errors=True
        ) as directory:
            yield (temporary_path := Path(directory, path.name))
            restrict_to_owner(temporary_path)
            if temporary_path.is_file():
                with temporary_path.open("r+b") as file:
                    os.fsync(file)
            temporary_path.replace(path)
    except OSError as error:
        if error.errno and (error.filename is None or TEMPORARY_PREFIX in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def write_file(path: Path, content: str | bytes) -> None:
    if isinstance(content, str):  # Escapes the surrogates of non-UTF-8 paths; JSON decodes them.
        content = content.encode(errors="backslashreplace")
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def serialize_json(values: dict[str, Any]) -> str:
    versioned = {"format": FORMAT_VERSION} | values
    return json.dumps(versioned, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Writes `values` to `path`, and returns them after a JSON round trip."""
    write_file(path, text := serialize_json(values))
    return json.loads(text)


def require_format(path: Path, actual: Any, expected: int = FORMAT_VERSION) -> None:
    if actual != expected:
        raise UserError(f"{path} has format {actual}, but this release reads format {expected}.")


def read_json(path: Path, version: int = FORMAT_VERSION) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} does not exist. Has the run finished?")
    with wrap_read_errors(path, RESTORE_HINT):
        values = json.loads(path.read_bytes())
        require_format(path, values.get("format"), version)
    return values
