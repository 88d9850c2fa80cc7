"""Converts a model's inputs to sequences or images, with the same preprocessing as in training."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from gait_jax.data import crops, files, geis, images, limits, masks, silhouettes
from gait_jax.errors import UserError, add_error_context
from gait_jax.recognition import video
from gait_jax.recognition.matches import OnError, raise_error

_log = logging.getLogger(__name__)
Input = str | os.PathLike[str] | np.ndarray | video.VideoSequence | Image.Image | list[np.ndarray]
Inputs = Input | Iterable[Input]


class Observation(NamedTuple):
    """One sequence's aligned frames, or one image.

    Attributes:
        is_from_video: Whether the sequence was extracted from a video file.
        overlapping_name: The name of a sequence in that video that ends after this one starts.
    """

    name: str
    content: np.ndarray | Image.Image
    is_from_video: bool = False
    overlapping_name: str | None = None


DirectoryReader = Callable[[Path, list[Path], OnError], Iterator[Observation]]


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind in "buif" and array.size > 0 and bool(np.isfinite(array).all())


def list_inputs(inputs: Inputs, is_gait: bool) -> list[tuple[str, Input]]:
    """Returns (name, input) pairs for `inputs`. An array is one input, or a stack of inputs."""
    if hasattr(inputs, "__array__"):
        array = np.asarray(inputs)
        array = masks.drop_channel_axis(array) if is_gait else array
        is_stack = (
            is_gait and array.ndim == 3 and _is_finite(array) and not masks.is_time_last(array)
        )
        with add_error_context("input 0", "is not a valid sequence"):
            is_gei_stack = is_stack and geis.are_geis(array, array)
        inputs = list(array) if array.ndim == 4 or is_gei_stack else [array]
    elif isinstance(inputs, str | os.PathLike | video.VideoSequence | Image.Image):
        inputs = [inputs]
    named_inputs = [
        (os.fspath(item) if isinstance(item, str | os.PathLike) else f"input {index}", item)
        for index, item in enumerate(inputs)
    ]
    if not named_inputs:
        raise UserError("No inputs were given.")
    return named_inputs


def _require_finite_array(name: str, item: Input) -> np.ndarray:
    if not _is_finite(array := np.asarray(item)):
        raise UserError(f"{name} must be a path, or an array of finite numbers.")
    return array


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in video.VIDEO_SUFFIXES


@contextlib.contextmanager
def report_errors(source: object, on_error: OnError) -> Iterator[None]:
    """Passes an error from reading `source` to `on_error`, as a `UserError`."""
    try:
        yield
    except UserError as error:
        on_error(error)
    except OSError as error:
        on_error(UserError(f"{source} cannot be read: {error}."))


def _read_directory(
    root: Path, read: DirectoryReader, expected: str, on_error: OnError
) -> Iterator[Observation]:
    """Reads each directory in or below `root`. An item's error does not affect the other items."""
    errors: list[UserError] = []
    is_empty = True
    for directory, names in files.walk_directories(root, on_error=errors.append):
        for observation in read(directory, [directory / name for name in names], errors.append):
            is_empty = False
            yield observation
    if is_empty and not errors:
        raise UserError(f"{root} contains no {expected}.")
    for error in errors:
        on_error(error)


def _log_unused_files(paths: Iterable[Path]) -> None:
    for path in paths:
        if not files.is_system_file(path.name):
            _log.warning("Skipped %s: this model does not read files of that type.", path)


def _read_crops(directory: Path, paths: list[Path], on_error: OnError) -> Iterator[Observation]:
    _log_unused_files(path for path in paths if not files.is_image(path.name))
    for path in paths:
        if files.is_image(path.name):
            with report_errors(path, on_error):
                yield Observation(str(path), crops.read_crop(path))


def read_images(name: str, item: Input, on_error: OnError = raise_error) -> Iterator[Observation]:
    """Yields the images in `item`. Searches a directory recursively, with errors to `on_error`."""
    if isinstance(item, str | os.PathLike):
        if (path := files.require_existing(Path(item).expanduser())).is_dir():
            yield from _read_directory(path, _read_crops, "images", on_error)
        elif _is_video(path) or files.is_pickle(path.name):
            raise UserError(f"{path} requires a gait model, but this model takes person crops.")
        else:
            yield Observation(str(path), crops.read_crop(path))
        return
    if isinstance(item, Image.Image):
        item = images.convert_to_rgb(ImageOps.exif_transpose(item))
    array = _require_finite_array(name, item)
    if array.ndim != 3 or array.shape[2] != 3 or array.min() < 0 or array.max() > 255:
        raise UserError(f"{name} must be an RGB array of shape (height, width, 3), from 0 to 255.")
    with add_error_context(name, "is not a valid image"):
        limits.require_image_size(*array.shape[:2])
        image = crops.limit_image_size(Image.fromarray(images.convert_to_uint8(array)))
    yield Observation(name, image)


def _align_in_memory_input(name: str, item: Input) -> silhouettes.Frames:
    """Aligns `item`, which is a GEI or masks. The masks in a list may differ in size."""
    is_mask_list = isinstance(item, list | tuple) and len(item) and np.ndim(item[0]) > 1
    if not is_mask_list and not isinstance(item, Image.Image):
        item = masks.drop_channel_axis(_require_finite_array(name, item))
        if item.ndim not in (2, 3) or (item.ndim == 3 and item.shape[2] <= 4):
            raise UserError(f"{name} has shape {item.shape}. A gait model takes masks or a GEI.")
    with add_error_context(name, "is not a valid sequence"):
        if isinstance(item, Image.Image):
            item = images.convert_to_mask(ImageOps.exif_transpose(item))
        if isinstance(item, np.ndarray) and item.ndim == 2:
            return geis.require_gei(item)
        return silhouettes.align_usable_frames(item).frames  # type: ignore[arg-type]


def _read_sequence_file(path: Path) -> Iterator[Observation]:
    if not _is_video(path):
        yield Observation(str(path), files.read_single_sequence(path))
        return
    sequences = sorted(video.find_walks(path), key=lambda sequence: sequence.start)
    previous_name, previous_end = None, -np.inf
    for sequence in sequences:
        name = f"{path}" + f" ({sequence.start:.1f}–{sequence.end:.1f} s)" * (len(sequences) > 1)
        overlapping = previous_name if sequence.start < previous_end else None
        yield Observation(name, sequence.frames, is_from_video=True, overlapping_name=overlapping)
        previous_name, previous_end = name, sequence.end


def _read_sequences(directory: Path, paths: list[Path], on_error: OnError) -> Iterator[Observation]:
    # `silhouettes` writes walks.json, and a contact sheet that is named after its directory.
    paths = [p for p in paths if p.name != "walks.json"]
    paths = [p for p in paths if not (files.is_image(p.name) and p.with_suffix("").is_dir())]
    image_paths = [path for path in paths if files.is_image(path.name)]
    sequence_paths = [path for path in paths if _is_video(path) or files.is_pickle(path.name)]
    _log_unused_files(sorted(set(paths) - {*image_paths, *sequence_paths}))
    with report_errors(directory, on_error):
        with add_error_context(directory, "is not a valid sequence"):
            are_geis = files.are_geis(image_paths)
        if are_geis:
            sequence_paths += image_paths
        elif image_paths:
            yield Observation(str(directory), files.read_single_sequence(directory))
    for path in sequence_paths:
        with report_errors(path, on_error):
            yield from _read_sequence_file(path)


def read_sequences(
    name: str, item: Input, on_error: OnError = raise_error
) -> Iterator[Observation]:
    """Yields each sequence in `item`. A directory is searched recursively.

    The errors of a directory's entries are passed to `on_error`.
    """
    if isinstance(item, video.VideoSequence):
        yield Observation(name, item.frames)
    elif not isinstance(item, str | os.PathLike):
        yield Observation(name, _align_in_memory_input(name, item))
    elif (path := files.require_existing(Path(item).expanduser())).is_dir():
        expected = "videos, masks, GEIs or pickles"
        yield from _read_directory(path, _read_sequences, expected, on_error)
    else:
        yield from _read_sequence_file(path)
