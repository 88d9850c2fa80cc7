"""Frame sequences of shape (batch, time, height, width, 1), with a validity mask."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gait_jax.data import templates
from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.data.inputs import Block, InputSpec
from gait_jax.data.inputs.gei import GeiInput, SilhouetteLoader
from gait_jax.data.sampling import (
    Batch,
    FrameSampling,
    SampledIndices,
    SamplingIndex,
    sample_frame_indices,
)
from gait_jax.data.silhouettes import SIZE
from gait_jax.nn.layers import get_device_shard

_MIN_BUCKET_LENGTH = 16


class Frames(NamedTuple):
    """A batch of sequences, with pixels in [0, 1].

    The valid frames come first. Padding repeats them cyclically, so that batch statistics and a
    maximum over time see real frames only. A mean over time needs the mask.
    """

    pixels: Float[Array, "batch time height width 1"]
    mask: Bool[Array, "batch time"]


def get_bucket_length(frame_count: int) -> int:
    """Returns the next of 16, 24, 32, 48, 64, ..., which bounds the number of compiled shapes.

    >>> [get_bucket_length(count) for count in (3, 17, 64, 65, 97)]
    [16, 24, 64, 96, 128]
    """
    power_of_two = max(1 << (frame_count - 1).bit_length(), _MIN_BUCKET_LENGTH)
    three_quarters = 3 * power_of_two // 4
    return three_quarters if _MIN_BUCKET_LENGTH < frame_count <= three_quarters else power_of_two


def scale_frames(cropped: Array, size: tuple[int, int]) -> Array:
    pixels = cropped.astype(jnp.float32)[..., None] / 255
    return jax.image.resize(pixels, (*cropped.shape[:2], *size, 1), "linear")


class FrameLoader(SilhouetteLoader):
    _settings: FrameSampling

    def _sample_frames(self, key: Array, lengths: Array) -> Array:
        return sample_frame_indices(key, lengths, self._settings, int(self._index.length.max()))

    def _sample_indices(self, index: SamplingIndex, key: Array) -> SampledIndices:
        sampled = super()._sample_indices(index, key)
        lengths = jnp.asarray(index.length)[sampled.example[:, 0]]
        frame_key = jax.random.fold_in(key, 4)  # `sample_indices` splits the same key in four.
        return sampled._replace(frames=self._sample_frames(frame_key, lengths))

    def _read_streamed(self, sampled: SampledIndices) -> dict[str, Any]:
        sequences = list(self._read_sequences(np.asarray(sampled.example[:, 0])))
        return {"sampled_frames": self._stack_sampled_frames(sequences, sampled.frames)}

    def _create_inputs(self, frames: Array, sampled: SampledIndices, lengths: Array) -> Frames:
        pixels = scale_frames(self._augment_frames(frames.astype(float), sampled), self._size)
        return Frames(pixels, jnp.arange(frames.shape[1])[None] < lengths[:, None])

    def draw_batch(self, data: dict[str, Any], key: Array, step: Array) -> Batch:
        sampled = jax.tree.map(get_device_shard, self._sample_indices(data["index"], key))
        index, examples = data["index"], sampled.example[:, 0]
        frames = self._gather_frames(data, sampled)
        inputs = self._create_inputs(frames, sampled, index.length[examples])
        return Batch(inputs, sampled.identity, index.view[examples], None, None, step)


@dataclass(frozen=True)
class FrameInput(InputSpec):
    """Sampled frames in training, and whole sequences in inference, scaled to `size`."""

    size: tuple[int, int]
    requires_frames = True
    records_per_read = 512

    def encode(self, payloads: Sequence[np.ndarray]) -> Iterable[Block]:
        lengths = np.array([len(frames) for frames in payloads])
        bucket_lengths = np.array([get_bucket_length(len(frames)) for frames in payloads])
        for bucket_length in np.unique(bucket_lengths):
            positions, times = (
                np.flatnonzero(bucket_lengths == bucket_length),
                np.r_[:bucket_length],
            )
            frames = np.stack(
                [payloads[i].take(times, axis=0, mode="wrap") for i in positions.tolist()]
            )
            yield Block(positions, (frames, times < lengths[positions, None]))

    def preprocess(self, arrays: PyTree) -> Frames:
        frames, mask = arrays
        return Frames(scale_frames(templates.crop_columns(frames, self.size), self.size), mask)

    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> FrameLoader:
        return FrameLoader(data.dataset, split, settings, self.size, settings.resident_gib * 2**30)

    def get_baseline(self) -> GeiInput:
        return GeiInput(self.size)

    def get_example_shape(self, train_settings: Any = None) -> tuple[int, ...]:
        return (train_settings.frames if train_settings else _MIN_BUCKET_LENGTH, *self.size, 1)

    def wrap_pixels(self, pixels: Array) -> Frames:
        return Frames(pixels, jnp.ones(pixels.shape[:2], bool))

    def get_export_signature(self) -> tuple[Sequence[tuple[str, str]], Callable[..., Any]]:
        def pad_cyclically(frames: Array, mask: Array) -> tuple[Array, Array]:
            times = jnp.arange(frames.shape[0]) % jnp.maximum(mask.sum(), 1)
            return jnp.round(255 * frames)[times], mask

        return [
            (f"batch, time, {SIZE}, {SIZE}", "float32"),
            ("batch, time", "bool"),
        ], pad_cyclically
