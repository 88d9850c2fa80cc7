"""Reads, resizes and encodes person crops."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from gait_jax.data import files, images
from gait_jax.data.records import ImageRecord, Label, PreparationTask, SkippedInput
from gait_jax.errors import UserError, add_error_context

_MAX_IMAGE_SIDE = 512  # Larger images are downscaled to this size, twice that of any model input.
_CROPS_PER_TASK = 500


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()


def limit_image_size(image: Image.Image) -> Image.Image:
    if max(image.size) <= _MAX_IMAGE_SIDE:
        return image
    if max(image.size) > _MAX_IMAGE_SIDE * min(image.size):
        raise UserError(f"its aspect ratio {image.width}:{image.height} exceeds {_MAX_IMAGE_SIDE}")
    return ImageOps.contain(image, (_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))


def resize_images(
    crops: Iterable[Image.Image],
    size: tuple[int, int],
    resampling: Image.Resampling = Image.Resampling.BICUBIC,
) -> UInt8[np.ndarray, "n h w 3"]:
    return np.stack([np.asarray(image.resize(size[::-1], resampling)) for image in crops])


def list_image_files(paths: Iterable[Path]) -> list[Path]:
    """Returns the files in `paths`, and the images found recursively in its directories."""
    image_paths = []
    for path in map(files.require_existing, paths):
        directories = files.walk_directories(path)
        contents = [d / name for d, names in directories for name in filter(files.is_image, names)]
        if path.is_dir() and not contents:
            raise UserError(f"{path} contains no images.")
        image_paths += contents or [path]
    return image_paths


def read_crop(path: Path) -> Image.Image:
    """Returns the image at `path` as a prepared dataset would store it."""
    with add_error_context(path, "is not a usable image"):
        return limit_image_size(images.convert_to_rgb(images.read_image(path)[0]))


def _read_records(
    entries: Sequence[tuple[Label, Path, str]],
) -> Iterator[ImageRecord | SkippedInput]:
    for label, path, split_codes in entries:
        try:
            image, data = images.read_image(path)
            resized = limit_image_size(rgb_image := images.convert_to_rgb(image))
        except UserError as error:
            yield images.describe_skipped_image(label.sequence, error)
        else:
            yield ImageRecord(
                label, data if resized is rgb_image else encode_png(resized), split_codes
            )


def create_crop_tasks(triples: Iterable[tuple[Label, Path, str]]) -> list[PreparationTask]:
    """Returns preparation tasks for (label, image path, split codes) `triples`."""
    groups = map(list, batched(sorted(triples), _CROPS_PER_TASK))
    return [
        PreparationTask(
            repr(group), tuple(str(path) for _, path, _ in group), partial(_read_records, group)
        )
        for group in groups
    ]
