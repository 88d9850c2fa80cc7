"""Converts aligned frames to model input, identically for training and inference."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gait_jax.data.silhouettes import SIZE, compute_template

CLIP_LENGTH = 3  # The number of consecutive frames per clip.


def crop_columns[Pixels: (np.ndarray, Array)](pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Center-crops the columns of (..., 64, 64) `pixels` to the aspect ratio of `size`."""
    margin = (SIZE - round(SIZE * size[1] / size[0])) // 2
    return pixels[..., margin : SIZE - margin]


def compute_clip_indices[Pixels: (np.ndarray, Array)](
    positions: Pixels, length: Pixels, clip_length: int = CLIP_LENGTH
) -> Pixels:
    """Returns the frame indices of the clips at (sequences, clips) `positions` in [0, 1).

    `length` has shape (sequences, 1). A sequence shorter than a clip repeats its last frame.
    """
    starts = (positions * (length - clip_length + 1).clip(1)).astype(np.int32)
    frame_indices = (starts[..., None] + np.arange(clip_length)[None, None]).clip(
        0, length[..., None] - 1
    )
    return frame_indices.reshape(len(positions), -1)


def stack_gei_and_clips(
    frames: UInt8[np.ndarray, "frames 64 64"], clip_count: int
) -> UInt8[np.ndarray, "n 64 64"]:
    """Returns the GEI of `frames`, followed by the frames of `clip_count` evenly spaced clips."""
    positions = (np.arange(clip_count)[None] + 0.5) / max(clip_count, 1)
    frame_indices = compute_clip_indices(positions, np.array([[len(frames)]]))[0]
    return np.concatenate([compute_template(frames)[None], frames[frame_indices]])


def convert_to_input(
    cropped: Array, size: tuple[int, int]
) -> Float[Array, "batch height width layers"]:
    """Converts `cropped` templates or layer stacks in [0, 255] to images of `size` in [0, 1]."""
    stacks = cropped.reshape(len(cropped), -1, *cropped.shape[-2:])
    images = jnp.moveaxis(stacks, 1, -1).astype(jnp.float32) / 255
    return jax.image.resize(images, (len(images), *size, images.shape[-1]), "linear")
