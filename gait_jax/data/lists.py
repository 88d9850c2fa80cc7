"""Finds and reads the list files that define a public dataset's splits."""

from pathlib import Path

from gait_jax.data import files, limits
from gait_jax.errors import UserError, add_error_context

_MAX_SEARCH_DEPTH = 3


def find_path(root: Path, *names: str) -> Path | None:
    """Returns the shallowest entry in `root` with one of `names`, in any letter case.

    Archives unpack to nested directories, so the search descends a few levels. It does not
    enter the directories of identities, whose names start with a digit.
    """
    folded_names, directories = {name.casefold() for name in names}, [root] * root.is_dir()
    for _ in range(_MAX_SEARCH_DEPTH):
        entries = sorted(p for d in directories for p in d.iterdir() if files.is_visible(p.name))
        match [path for path in entries if path.name.casefold() in folded_names]:
            case [path]:
                return path
            case [first, second, *_]:
                raise UserError(f"{root} has both {first} and {second}. Remove one.")
        directories = [path for path in entries if not path.name[0].isdigit() and path.is_dir()]
    return None


def require_path(root: Path, name: str, origin: str) -> Path:
    """Like `find_path`. `origin` tells the user where to get a missing file."""
    if (path := find_path(root, name)) is None:
        raise UserError(f"{root} lacks {name}. Copy it there from {origin}.")
    return path


def read_text(path: Path) -> str:
    with add_error_context(path, "cannot be read"):
        data = limits.read_bytes(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} cannot be read ({error}). Save it as UTF-8.") from None


def read_lines(path: Path) -> dict[int, str]:
    """Returns the non-blank lines of `path`, stripped, by line number."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    if not (non_blank_lines := {line_number: line for line_number, line in lines if line}):
        raise UserError(f"{path} is empty.")
    return non_blank_lines
