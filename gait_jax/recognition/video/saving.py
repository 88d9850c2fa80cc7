"""Saves a video's sequences as directories of masks, with a contact sheet."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from PIL import Image

from gait_jax.data.silhouettes import Frames
from gait_jax.errors import UserError
from gait_jax.recognition.video.contact_sheet import ContactSheet
from gait_jax.recognition.video.extraction import find_walks
from gait_jax.storage import TEMPORARY_PREFIX, atomic_write, create_private_directory, write_json


class SavedSequences(NamedTuple):
    """`sequence_directories` contain the masks, and are children of `directory`."""

    directory: Path
    sequence_directories: list[Path]
    contact_sheet: Path


def _write_masks(directory: Path, frames: Frames) -> None:
    with atomic_write(directory) as temporary_path:
        create_private_directory(temporary_path)
        for number, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(temporary_path / f"{number:04}.png")


def _get_sheet_path(directory: Path) -> Path:
    """Returns a sibling of `directory`. Inside it, dataset readers would read it as a mask."""
    return directory.with_name(f"{directory.name}.png")


def _create_unique_directory(parent: Path, name: str) -> Path:
    """Atomically creates the first unused directory of `name`, `name`-2, ... in `parent`."""
    directory, suffixes = parent / name, count(2)
    while True:
        if not os.path.lexists(_get_sheet_path(directory)):
            with suppress(FileExistsError):
                directory.mkdir(mode=0o700)
                return directory
        directory = parent / f"{name}-{next(suffixes)}"


def save_sequences(
    video: str | os.PathLike[str], output_directory: str | os.PathLike[str]
) -> SavedSequences:
    """Writes `<stem>/walk-001/0001.png`, ... and `<stem>.png` for `video` in `output_directory`.

    An existing name gets a numeric suffix, so nothing is overwritten. If `find_walks` rejects the
    video, nothing is written.
    """
    video, output_directory = Path(video), Path(output_directory)
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. The output path must be a directory.")
    create_private_directory(output_directory)
    sheet, time_spans = ContactSheet(), {}
    with TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=output_directory) as temporary_directory:
        staging_directory = Path(temporary_directory, "sequences")
        for number, sequence in enumerate(find_walks(video), 1):
            name = f"walk-{number:03}"
            _write_masks(staging_directory / name, sequence.frames)
            sheet.add_sequence(name, sequence)
            time_spans[name] = {"start": round(sequence.start, 3), "end": round(sequence.end, 3)}
        source = os.fsencode(video).decode(errors="replace")  # A file name may be invalid UTF-8.
        write_json(staging_directory / "walks.json", {"video": source, "walks": time_spans})
        # Readers skip names that start with a dot.
        directory = _create_unique_directory(output_directory, video.stem.lstrip(".") or "video")
        staging_directory.replace(directory)
    with atomic_write(sheet_path := _get_sheet_path(directory)) as temporary_path:
        sheet.render_image().save(temporary_path)
    return SavedSequences(directory, [directory / name for name in time_spans], sheet_path)
