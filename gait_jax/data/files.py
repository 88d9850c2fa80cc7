"""Lists and reads sequences on disk: directories of masks, GEIs and OpenGait's pickles."""

import contextlib
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from natsort import natsorted

from gait_jax.data import geis, gray_levels, images, limits, pickles, silhouettes
from gait_jax.data.masks import GEI_STACK_MESSAGE, Masks
from gait_jax.data.records import Label, PreparationTask, SequenceRecord, SkippedInput
from gait_jax.errors import UserError, add_error_context

_log = logging.getLogger(__name__)
_SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def is_visible(name: str) -> bool:
    return not name.startswith((".", *_SYSTEM_NAMES))


def is_image(name: str) -> bool:
    return name.lower().endswith(images.SUFFIXES)


def is_pickle(name: str) -> bool:
    return name.lower().endswith(".pkl")


def is_system_file(name: str) -> bool:
    return name.lower() in ("thumbs.db", "desktop.ini")


def require_existing(path: Path) -> Path:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    return path


def walk_directories(
    root: Path,
    ancestors: tuple[Path, ...] = (),
    on_error: Callable[[UserError], None] | None = None,
) -> Iterator[tuple[Path, list[str]]]:
    """Yields each directory with visible files, and their names in natural order (2 before 10).

    Follows symbolic links, unless they point to one of `ancestors`. A subdirectory that cannot be
    listed raises OSError, or is passed to `on_error` if that is given.
    """
    if not root.is_dir():
        return
    with os.scandir(root) as listing:
        entries = {entry.name: entry for entry in listing if is_visible(entry.name)}
    if names := natsorted(name for name, entry in entries.items() if not entry.is_dir()):
        yield root, names
    if children := sorted(entries.keys() - names):
        ancestors = (*ancestors, root.resolve())
    for name in children:
        target = (root / name).resolve() if entries[name].is_symlink() else None
        if target is None or not any(ancestor.is_relative_to(target) for ancestor in ancestors):
            try:
                yield from walk_directories(root / name, ancestors, on_error)
            except OSError as error:
                if on_error is None:
                    raise
                on_error(UserError(f"{root / name} cannot be read: {error.strerror}."))


def _describe_skipped_gei(source: str) -> SkippedInput:
    return SkippedInput("GEI among frames", source, "it is a GEI, and not a frame of the sequence")


def _find_irregular_names(names: Sequence[str]) -> set[str]:
    """Returns the names that differ from the majority in more than their digits."""
    patterns = [re.sub(r"\d+", "0", name) for name in names]
    counts = Counter(patterns)
    has_majority = max(counts.values(), default=0) > len(names) / 2
    pairs = zip(names, patterns, strict=True)
    return {name for name, pattern in pairs if has_majority and counts[pattern] == 1 < len(names)}


def _create_aligned_record(
    label: Label, source: str, masks: Masks, names: Sequence[str] = ()
) -> Iterator[SequenceRecord | SkippedInput]:
    (frames, blank_count, truncated_count), gei_indices = silhouettes.align_without_geis(masks)
    for index in gei_indices:
        yield _describe_skipped_gei(f"{source}/{names[index]}" if names else f"{source}[{index}]")
    if blank_count:
        yield SkippedInput("blank frame", source, "no foreground pixels", blank_count)
    if truncated_count:
        yield SkippedInput("cut-off frame", source, "the body is truncated", truncated_count)
    yield SequenceRecord(label, frames)


def read_frames(
    label: Label, source: str, files: Sequence[tuple[str, Path | bytes]]
) -> Iterator[SequenceRecord | SkippedInput]:
    """Reads one sequence from `files`, which are ordered (name, image file) pairs."""
    masks, names, cause = [], [], "it contains no images"
    irregular_names = _find_irregular_names([name for name, _ in files])
    try:
        limits.require_sequence_size(len(files))
        for name, file in files:
            try:
                mask = images.read_mask(file)
            except UserError as error:
                cause = f"it has no usable frame. {name}: {error}"
                yield images.describe_skipped_image(f"{source}/{name}", error)
                continue
            limits.require_sequence_size(len(files), mask.size)
            if name in irregular_names and gray_levels.is_gei(mask):
                yield _describe_skipped_gei(f"{source}/{name}")
            else:
                masks.append(mask)
                names.append(name)
        if not masks:
            raise UserError(cause)
        if len(masks) == 1 and len(masks[0]) != silhouettes.SIZE and gray_levels.is_gei(masks[0]):
            yield SequenceRecord(label, geis.align_gei(masks[0]))  # Preserves its gray levels.
        else:
            yield from _create_aligned_record(label, source, masks, names)
    except UserError as error:
        yield SkippedInput("unusable walk", source, str(error))


def _list_image_names(directory: Path) -> list[str]:
    return natsorted(name for name in os.listdir(directory) if is_visible(name) and is_image(name))


def read_sequence(
    label: Label, path: Path, source: str, verify_gei: bool = True
) -> Iterator[SequenceRecord | SkippedInput]:
    """Reads `path`: a directory of masks, a pickle or one GEI. `source` labels skipped inputs.

    With `verify_gei`, an image that is a single mask is unusable. Public datasets disable it,
    since their layouts declare GEIs, and the GEI of a very short sequence looks like a mask.
    """
    if path.is_dir():
        files = [(name, path / name) for name in _list_image_names(path)]
        yield from read_frames(label, source, files)
        return
    try:
        if is_pickle(path.name):
            yield from _create_aligned_record(label, source, pickles.load_frames(path))
        elif verify_gei:
            frames = geis.require_gei(images.read_mask(path), allow_off_center=True)
            yield SequenceRecord(label, frames)
        else:
            yield SequenceRecord(label, geis.align_gei(images.read_mask(path)))
    except UserError as error:
        yield SkippedInput("unusable walk", source, str(error))


def _read_masks(paths: Iterable[Path]) -> Iterator[np.ndarray]:
    for path in paths:
        with contextlib.suppress(UserError):
            yield images.read_mask(path)


def are_geis(paths: Sequence[Path]) -> bool:
    """Returns whether the images at `paths` are GEIs, as opposed to one sequence's masks."""
    return geis.are_geis(list(_read_masks(gray_levels.sample_evenly(paths))), _read_masks(paths))


def read_single_sequence(path: Path) -> silhouettes.Frames:
    """Returns the frames at `path`. Raises UserError unless it contains exactly one sequence."""
    require_existing(path)
    with add_error_context(path, "is not a valid sequence"):
        if not path.is_dir() and not is_pickle(path.name):
            return geis.require_gei(images.read_mask(path))
        paths = [path / name for name in _list_image_names(path)] if path.is_dir() else []
        if len(paths) > 1 and are_geis(paths):
            raise UserError(GEI_STACK_MESSAGE)
        *skipped_inputs, record = read_sequence(Label("", "", ""), path, str(path))
        if isinstance(record, SkippedInput):
            raise UserError(record.detail)
    for skipped in skipped_inputs:
        assert isinstance(skipped, SkippedInput)
        _log.warning("Skipped in %s: %d × %s.", skipped.source, skipped.number, skipped.kind)
    return record.frames


def _read_sequences(
    root: Path, sequences: list[tuple[Label, str]], verify_geis: bool
) -> Iterator[SequenceRecord | SkippedInput]:
    for label, source in sequences:
        yield from read_sequence(label, root / source, source, verify_geis)


def create_identity_tasks(
    root: Path, sequences: Iterable[tuple[Label, Path]], verify_geis: bool = False
) -> list[PreparationTask]:
    """Groups `sequences` into one preparation task per identity."""
    sources_by_identity: dict[str, dict[Label, str]] = defaultdict(dict)
    for label, path in sequences:
        source = os.path.relpath(path, root)
        if (other_source := sources_by_identity[label.person].setdefault(label, source)) != source:
            raise UserError(
                f"{root} contains sequence {label} twice: {other_source} and {source}. Remove one."
            )
    groups = [sorted(sources.items()) for _, sources in sorted(sources_by_identity.items())]
    return [
        PreparationTask(
            repr(group),
            tuple(str(root / source) for _, source in group),
            partial(_read_sequences, root, group, verify_geis),
        )
        for group in groups
    ]
