"""GEIs of shape (batch, height, width, channels), with optional clips as further channels."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from gait_jax.data import templates
from gait_jax.data.augmentation import augment_sequence, warp_body_shape
from gait_jax.data.dataset import SilhouetteDataset, Split, SplitDataset
from gait_jax.data.inputs import Block, InputSpec, stack_block
from gait_jax.data.loaders import SampledLoader
from gait_jax.data.sampling import Batch, FrameSampling, GeiSampling, SampledIndices
from gait_jax.data.silhouettes import SIZE
from gait_jax.nn.compiler import get_platform
from gait_jax.nn.layers import get_device_shard


class SilhouetteLoader(SampledLoader):
    """Holds the cropped frames of `split.train`, or their GEIs if `window` is "whole"."""

    def __init__(
        self,
        dataset: SilhouetteDataset,
        split: Split,
        settings: GeiSampling | FrameSampling,
        size: tuple[int, int],
        max_resident_bytes: float,
    ) -> None:
        assert split.gallery_like is not None
        order = np.lexsort((~split.gallery_like[split.train], dataset.identities[split.train]))
        self._indices = indices = split.train[order]
        self._dataset, self._settings, self._size = dataset, settings, size
        lengths = np.ones_like(indices) if settings.window == "whole" else dataset.lengths[indices]
        columns = dataset.views[indices], lengths, dataset.periods[indices]
        super().__init__(
            settings, dataset.identities[indices], split.gallery_like[indices], *columns
        )
        self._frame_shape = self._encode_frames(dataset.templates[0]).shape
        self.is_streaming = int(lengths.sum()) * math.prod(self._frame_shape) > max_resident_bytes

    def _encode_frames(self, frames: np.ndarray) -> np.ndarray:
        """Returns aligned `frames` in the uint8 form that is sent to the device."""
        return templates.crop_columns(frames, self._size)

    def _read_sequences(self, examples: np.ndarray) -> Iterator[np.ndarray]:
        indices = self._indices[examples]
        if self._settings.window == "whole":
            sequences = (self._dataset.templates[index, None] for index in indices)
        else:
            sequences = (frames for frames in self._dataset.read_payloads(indices))
        return map(self._encode_frames, sequences)

    def _read_resident(self) -> dict[str, Any]:
        ends = np.cumsum(self._index.length, dtype=np.int32)
        # Padding at the end lets every window be a slice of the same size.
        frames = np.zeros((ends[-1] + self._settings.max_window, *self._frame_shape), np.uint8)
        for end, sequence in zip(ends, self._read_sequences(np.arange(len(ends))), strict=True):
            frames[end - len(sequence) : end] = sequence
        return {"index": self._index, "frames": frames, "offsets": ends - self._index.length}

    @staticmethod
    def _stack_sampled_frames(sequences: Sequence[np.ndarray], frame_indices: Array) -> np.ndarray:
        pairs = zip(sequences, np.asarray(frame_indices), strict=True)
        return np.stack([sequence[indices] for sequence, indices in pairs])

    def _gather_frames(self, data: dict[str, Any], sampled: SampledIndices) -> Array:
        if self.is_streaming:
            return data["sampled_frames"]
        return data["frames"][data["offsets"][sampled.example[:, :1]] + sampled.frames]

    def _augment_frames(self, frames: Array, sampled: SampledIndices) -> Array:
        """Augments all frames (batch, time, height, width) of an example alike."""
        augment = functools.partial(augment_sequence, settings=self._settings.augment)
        return jax.vmap(augment)(frames, sampled.augment_key)


class GeiLoader(SilhouetteLoader):
    def _read_streamed(self, sampled: SampledIndices) -> dict[str, Any]:
        examples, starts, lengths = map(np.ravel, (sampled.example, sampled.start, sampled.length))
        sequences = list(self._read_sequences(examples))
        sums = [
            sequence[start : start + length].sum(axis=0, dtype=np.int32)
            for sequence, start, length in zip(sequences, starts, lengths, strict=True)
        ]
        return {
            "sums": np.reshape(sums, (-1, 2, *self._frame_shape)),
            "sampled_frames": self._stack_sampled_frames(sequences[::2], sampled.frames),
        }

    def _sum_windows(self, data: dict[str, Any], sampled: SampledIndices, column: int) -> Array:
        if self.is_streaming:
            return data["sums"][:, column]
        starts = data["offsets"][sampled.example[:, column]] + sampled.start[:, column]
        total = jnp.zeros((len(starts), *self._frame_shape), jnp.int32)

        def add_frame(offset: Array, total: Array) -> Array:
            is_inside = (offset < sampled.length[:, column])[:, None, None]
            return total + jnp.where(is_inside, data["frames"][starts + offset], 0)

        # A GPU launches each iteration of a loop separately, and fuses an unrolled one.
        unroll = get_platform() != "cpu"
        return lax.fori_loop(0, self._settings.max_window, add_frame, total, unroll=unroll)

    def draw_batch(self, data: dict[str, Any], key: Array, step: Array) -> Batch:
        sampled = jax.tree.map(get_device_shard, self._sample_indices(data["index"], key))
        examples, partners = (
            self._sum_windows(data, sampled, column) / sampled.length[:, column, None, None]
            for column in range(2)
        )
        examples = examples[:, None]
        if self._settings.clips:
            examples = jnp.concatenate([examples, self._gather_frames(data, sampled)], axis=1)
        examples = self._augment_frames(examples, sampled)
        if strength := self._settings.augment.build:
            warp = functools.partial(warp_body_shape, strength=strength)
            examples = jax.vmap(warp)(examples, sampled.identity_key)
        views = data["index"].view[sampled.example]
        images, partners = (templates.convert_to_input(x, self._size) for x in (examples, partners))
        return Batch(images, sampled.identity, views[:, 0], partners, views[:, 1], step)


@dataclass(frozen=True)
class GeiInput(InputSpec):
    """The GEI cropped and scaled to `size`, then the frames of `clip_count` evenly spaced clips."""

    size: tuple[int, int]
    clip_count: int = 0

    @property
    def requires_frames(self) -> bool:  # type: ignore[override]
        return self.clip_count > 0

    def encode(self, payloads: Sequence[np.ndarray]) -> list[Block]:
        return stack_block(
            [templates.stack_gei_and_clips(frames, self.clip_count) for frames in payloads]
        )

    def read(self, data: SplitDataset, indices: np.ndarray) -> list[Block]:
        if self.clip_count:
            return self.encode(data.dataset.read_payloads(indices))
        return stack_block(data.dataset.templates[indices, None])

    def preprocess(self, arrays: Array) -> Array:
        return templates.convert_to_input(templates.crop_columns(arrays, self.size), self.size)

    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> GeiLoader:
        return GeiLoader(data.dataset, split, settings, self.size, settings.resident_gib * 2**30)

    def get_baseline(self) -> "GeiInput":
        return GeiInput(self.size)

    def get_example_shape(self, train_settings: Any = None) -> tuple[int, ...]:
        clip_count = train_settings.clips if train_settings else self.clip_count
        return (*self.size, 1 + templates.CLIP_LENGTH * clip_count)

    def get_export_signature(self) -> tuple[Sequence[tuple[str, str]], Callable[..., Array]]:
        channel_axis = f"{self.get_example_shape()[-1]}, " if self.clip_count else ""
        arguments = [(f"batch, {channel_axis}{SIZE}, {SIZE}", "float32")]
        return arguments, lambda image: jnp.round(255 * image)
