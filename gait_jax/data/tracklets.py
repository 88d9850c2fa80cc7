"""Reads tracklets. Each is stored as one record, a MessagePack array of its image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgpack

from gait_jax.data import limits
from gait_jax.data.crops import create_crop_tasks
from gait_jax.data.records import ImageRecord, Label, SkippedInput
from gait_jax.errors import UserError


def read_tracklet(
    label: Label, directory: Path, image_names: Sequence[str], split_codes: str
) -> Iterator[ImageRecord | SkippedInput]:
    """Reads the images in `directory` with `image_names`, which are in temporal order."""
    try:
        limits.require_sequence_size(len(image_names))
    except UserError as error:
        yield SkippedInput("unusable tracklet", label.sequence, str(error))
        return
    tasks = create_crop_tasks(  # It sorts by label, so each label starts with the frame index.
        (Label(f"{index:09d}", name, ""), directory / name, "")
        for index, name in enumerate(image_names)
    )
    items = [item for task in tasks for item in task.read()]
    if images := [item.image for item in items if isinstance(item, ImageRecord)]:
        yield from (item for item in items if isinstance(item, SkippedInput))
        yield ImageRecord(label, msgpack.packb(images), split_codes)
    else:
        detail = f"none of its {len(image_names)} images is usable"
        yield SkippedInput("unusable tracklet", label.sequence, detail)


def unpack_images(packed_images: bytes) -> list[bytes]:
    return msgpack.unpackb(packed_images)
