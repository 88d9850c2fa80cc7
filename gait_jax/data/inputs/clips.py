"""A fixed number of short clips from each sequence, as binary `Frames`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.data.inputs import Block, stack_block
from gait_jax.data.inputs.frames import FrameInput, FrameLoader, Frames, scale_frames
from gait_jax.data.sampling import SampledIndices
from gait_jax.data.silhouettes import SIZE
from gait_jax.data.templates import compute_clip_indices, crop_columns
from gait_jax.errors import UserError

_THRESHOLD = 127


def _unpack_masks(bits: Array, width: int) -> Array:
    return 255 * jnp.unpackbits(bits, axis=-1, count=width)


class ClipLoader(FrameLoader):
    """Holds the masks as bits, and samples one clip from each equal part of a sequence."""

    def __init__(self, clip_length: int, *arguments: Any) -> None:
        self._clip_length = clip_length
        super().__init__(*arguments)

    def _encode_frames(self, frames: np.ndarray) -> np.ndarray:
        return np.packbits(crop_columns(frames, self._size) > _THRESHOLD, axis=-1)

    def _sample_frames(self, key: Array, lengths: Array) -> Array:
        clip_count = self._settings.frames // self._clip_length
        offsets = jax.random.uniform(key, (len(lengths), clip_count))
        positions = (jnp.arange(clip_count)[None] + offsets) / clip_count
        return compute_clip_indices(positions, lengths[:, None], self._clip_length)

    def _create_inputs(self, frames: Array, sampled: SampledIndices, lengths: Array) -> Frames:
        width = crop_columns(np.arange(SIZE), self._size).size
        augmented = self._augment_frames(_unpack_masks(frames, width).astype(float), sampled)
        masks = scale_frames(255 * (augmented > _THRESHOLD), self._size)
        return Frames(masks, jnp.ones(masks.shape[:2], bool))


@dataclass(frozen=True)
class ClipInput(FrameInput):
    """Consecutive groups of `clip_length` frames are clips, and every frame is valid.

    Training samples `train.frames` frames. Inference takes `clip_count` evenly spaced clips, so its
    cost does not depend on a sequence's length. Gray edges, which differ by segmenter, are
    thresholded.
    """

    clip_length: int
    clip_count: int

    def _locate_frames(self, length: Any) -> Any:
        positions = (np.arange(self.clip_count)[None] + 0.5) / self.clip_count
        return compute_clip_indices(positions, length.reshape(1, 1), self.clip_length)[0]

    def encode(self, payloads: Sequence[np.ndarray]) -> list[Block]:
        clips = (frames[self._locate_frames(np.array(len(frames)))] for frames in payloads)
        return stack_block([np.packbits(frames > _THRESHOLD, axis=-1) for frames in clips])

    def preprocess(self, arrays: Array) -> Frames:
        masks = crop_columns(_unpack_masks(arrays, SIZE), self.size)
        return self.wrap_pixels(scale_frames(masks, self.size))

    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> ClipLoader:
        if settings.frames % self.clip_length or settings.ordered:
            raise UserError(
                f"train.frames={settings.frames} must be a multiple of method.clip_length="
                f"{self.clip_length}, and train.ordered must be false."
            )
        arguments = data.dataset, split, settings, self.size, settings.resident_gib * 2**30
        return ClipLoader(self.clip_length, *arguments)

    def get_example_shape(self, train_settings: Any = None) -> tuple[int, ...]:
        frame_count = self.clip_count * self.clip_length
        return (train_settings.frames if train_settings else frame_count, *self.size, 1)

    def get_export_signature(self) -> tuple[Sequence[tuple[str, str]], Callable[..., Any]]:
        def select_clips(frames: Array, mask: Array) -> Array:
            clips = frames[self._locate_frames(jnp.maximum(mask.sum(), 1))]
            return jnp.packbits(jnp.round(255 * clips) > _THRESHOLD, axis=-1)

        return super().get_export_signature()[0], select_clips
