"""Batches of identities × examples, as pure functions of a random key."""

from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jaxtyping import Array, Int
from pydantic import Field, NonNegativeInt, PositiveInt

from gait_jax.data import templates
from gait_jax.data.augmentation import Augmentation, ImageAugmentation
from gait_jax.settings import Settings

_PERIOD_STRIDE = 2  # Frames between the starts of the GAN paper's one-period windows.
_MAX_PERIOD = 48  # The window length for a sequence without a detectable period.


class _SequenceSampling(Settings):
    """The batch size, `people` × `walks`, is over all devices."""

    people: int = Field(8, ge=2)
    walks: int = Field(8, ge=2)
    augment: Augmentation = Augmentation()

    @property
    def examples_per_identity(self) -> int:
        return self.walks

    @property
    def batch_size(self) -> int:
        return self.people * self.walks


class GeiSampling(_SequenceSampling):
    """A batch of GEIs.

    Attributes:
        window: The frames of a training GEI: the `whole` sequence, one gait `period` from a random
            even frame, or a random run of [minimum, maximum] frames.
        clips: The number of random three-frame clips from that window, which must not be `whole`.
    """

    window: Literal["whole", "period"] | tuple[PositiveInt, PositiveInt] = "whole"
    clips: NonNegativeInt = 0

    @pydantic.model_validator(mode="after")
    def _check_window(self) -> "GeiSampling":
        if isinstance(self.window, tuple) and self.window[0] > self.window[1]:
            raise ValueError("window is [minimum, maximum] frames")
        if self.clips and self.window == "whole":
            raise ValueError("clips need a window, such as [20, 40]")
        return self

    @property
    def max_window(self) -> int:
        if isinstance(self.window, tuple):
            return self.window[1]
        return _MAX_PERIOD if self.window == "period" else 1


class FrameSampling(_SequenceSampling):
    """A batch of frame sequences.

    Attributes:
        frames: The number of frames sampled from each sequence.
        ordered: Samples consecutive frames from a random start, instead of a random subset.
        skip: With `ordered`, the run is this much longer, and as many random frames are omitted.
    """

    frames: PositiveInt = 30
    ordered: bool = False
    skip: NonNegativeInt = 0

    window: ClassVar[tuple[int, int]] = (1, 1)
    max_window: ClassVar[int] = 1
    clips: ClassVar[int] = 0

    @pydantic.model_validator(mode="after")
    def _reject_shared_warp(self) -> "FrameSampling":
        if self.augment.build:
            raise ValueError("augment.build must be 0: on frames, it reveals the identity label")
        return self


class ImageSampling(Settings):
    """A batch of images. Its size, `people` × `images`, is over all devices."""

    people: int = Field(16, ge=2)
    images: PositiveInt = 4
    augment: ImageAugmentation = ImageAugmentation()

    # An image is sampled as a sequence of one frame.
    window: ClassVar[Literal["whole"]] = "whole"
    max_window: ClassVar[int] = 1
    clips: ClassVar[int] = 0

    @property
    def examples_per_identity(self) -> int:
        return self.images

    @property
    def batch_size(self) -> int:
        return self.people * self.images


BatchSettings = GeiSampling | FrameSampling | ImageSampling


class Batch(NamedTuple):
    """One device's shard. Over all devices, each identity's examples are consecutive.

    Attributes:
        images: The model's input: (batch, height, width, channels), or `Frames`.
        people: The identity index of each example.
        partners: A second example of each identity, or None with `Frames`. A GEI's partner is
            gallery-like, and is not augmented.
    """

    images: Any
    people: Int[Array, " batch"]
    views: Int[Array, " batch"]
    partners: Any
    partner_views: Any
    step: Int[Array, ""] | int = 0


class SamplingIndex(NamedTuple):
    """The training examples, sorted by identity, with each one's gallery-like examples first."""

    identity_start: Int[Array | np.ndarray, " identities"]
    example_count: Int[Array | np.ndarray, " identities"]
    partner_count: Int[Array | np.ndarray, " identities"]
    view: Int[Array | np.ndarray, " examples"]
    length: Int[Array | np.ndarray, " examples"]
    period: Int[Array | np.ndarray, " examples"]


class SampledIndices(NamedTuple):
    """Windows of examples. Column 0 is the example, and column 1 its partner.

    `frames` index the example's sequence. The examples of one identity share their `identity_key`.
    """

    identity: Int[Array, " batch"]
    example: Int[Array, "batch 2"]
    start: Int[Array, "batch 2"]
    length: Int[Array, "batch 2"]
    frames: Int[Array, "batch frames"]
    augment_key: Array
    identity_key: Array


def derive_step_keys(seed: Array | int, step: Array | int) -> tuple[Array, Array]:
    """Returns a step's keys for its batch and for its losses. Training has no other randomness."""
    batch_key, loss_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), step))
    return batch_key, loss_key


def _scale_to_integers(uniform: Array, limit: Array | int) -> Array:
    """Maps uniform numbers in [0, 1) to integers in [0, limit)."""
    return jnp.minimum((uniform * limit).astype(jnp.int32), limit - 1)


def _sample_subsets(key: Array, counts: Array, max_count: int, size: int) -> Array:
    """Returns `size` distinct indices below each of `counts`, repeated cyclically if too few."""
    slot_count, counts = max(max_count, size), counts[:, None]
    scores = jax.random.uniform(key, (len(counts), slot_count))
    order = jax.lax.top_k(jnp.where(jnp.arange(slot_count)[None] < counts, scores, -1), size)[1]
    return jnp.take_along_axis(order, jnp.arange(size)[None] % counts, axis=1)


def sample_frame_indices(
    key: Array, lengths: Int[Array, " batch"], settings: Any, max_length: int
) -> Int[Array, "batch frames"]:
    """Samples `settings.frames` of each sequence. A shorter one is repeated cyclically."""
    if not settings.ordered:
        return _sample_subsets(key, lengths, max_length, settings.frames)
    max_span = settings.frames + settings.skip
    spans = jnp.clip(lengths, settings.frames, max_span)
    offsets = _sample_subsets(jax.random.fold_in(key, 1), spans, max_span, settings.frames)
    start_counts = jnp.maximum(lengths - spans + 1, 1)
    starts = _scale_to_integers(jax.random.uniform(key, lengths.shape), start_counts)
    return (starts[:, None] + jnp.sort(offsets)) % lengths[:, None]


def sample_indices(
    index: SamplingIndex, key: Array, settings: BatchSettings, max_example_count: int
) -> SampledIndices:
    """Samples distinct identities, and distinct examples of each unless it has too few."""
    index = jax.tree.map(jnp.asarray, index)
    identity_key, example_key, window_key, augment_key = jax.random.split(key, 4)
    group_size, batch_size = settings.examples_per_identity, settings.batch_size
    scores = jax.random.uniform(identity_key, index.identity_start.shape)
    identities = jax.lax.top_k(scores, settings.people)[1]
    counts = jnp.asarray(index.example_count)[identities]
    offsets = _sample_subsets(example_key, counts, max_example_count, group_size).ravel()

    identity = jnp.repeat(identities, group_size)
    partner_draw, length_draw, start_draw = jax.random.uniform(window_key, (3, batch_size, 2))
    partners = _scale_to_integers(partner_draw[:, 0], index.partner_count[identity])
    example = index.identity_start[identity][:, None] + jnp.stack([offsets, partners], axis=1)

    available, stride = index.length[example], 1
    if isinstance(settings.window, tuple):
        minimum, maximum = settings.window
        length = minimum + _scale_to_integers(length_draw, maximum - minimum + 1)
    else:
        length, stride = jnp.minimum(index.period[example], settings.max_window), _PERIOD_STRIDE
    length = jnp.minimum(length, available)
    start = stride * _scale_to_integers(start_draw, (available - length) // stride + 1)

    # One clip from each equal part of the window.
    clip_draw = jax.random.uniform(jax.random.fold_in(window_key, 1), (batch_size, settings.clips))
    positions = (jnp.arange(settings.clips)[None] + clip_draw) / max(settings.clips, 1)
    frames = start[:, :1] + templates.compute_clip_indices(positions, length[:, :1])
    identity_keys = jax.random.split(jax.random.fold_in(window_key, 2), settings.people)
    keys = jax.random.split(augment_key, batch_size), jnp.repeat(identity_keys, group_size)
    return SampledIndices(identity, example, start, length, frames, *keys)
