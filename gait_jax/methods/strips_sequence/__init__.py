"""The strip network on sequences: a CNN on each clip, pooling over time, a feature per strip."""

from dataclasses import replace
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Scalar
from pydantic import PositiveFloat, PositiveInt

from gait_jax.data.inputs.clips import ClipInput
from gait_jax.data.inputs.frames import Frames
from gait_jax.data.sampling import Batch
from gait_jax.methods.method import Embedding, Method, SequenceMethodSettings, Task
from gait_jax.methods.metric_network import MetricSettings, Parts, metric_method
from gait_jax.nn.layers import BatchNorm, PartDense, pool_rows, reduce_max, unit
from gait_jax.nn.losses import compute_part_contrastive_loss
from gait_jax.nn.stack import Layer, Stack
from gait_jax.training.updates import Metrics, Variables


class Settings(SequenceMethodSettings, MetricSettings):
    """The layers and the loss. A layer that preserves its input's shape is residual.

    Attributes:
        clip_length: The number of consecutive frames that the first layer sees as channels.
        clips_per_set, set_count: Inference pools over interleaved sets of clips, and averages the
            sets' features. A maximum over more clips than in training has other statistics.
        clip_layers: Applied to each clip.
        joint_layers: Applied to the maximum and the mean over clips. Each output row is a strip.
        features: For each strip.
    """

    clip_length: PositiveInt = 3
    clips_per_set: PositiveInt = 6
    set_count: PositiveInt = 5
    clip_layers: tuple[Layer, ...]
    joint_layers: tuple[Layer, ...] = ()
    features: PositiveInt = 128
    temperature: PositiveFloat = 0.1

    def create_input_spec(self, data: Any) -> ClipInput:
        return ClipInput(data.size, self.clip_length, self.clips_per_set * self.set_count)


class StripSequenceNet(nn.Module):
    settings: Settings
    train: bool

    @nn.compact
    def __call__(self, frames: Frames, views: Array | None) -> tuple[Parts, None]:
        s, (batch_size, _, *size, _) = self.settings, frames.pixels.shape
        set_count = 1 if self.train else s.set_count
        clips = jnp.moveaxis(frames.pixels.reshape(-1, s.clip_length, *size), 1, -1)
        x = Stack(s.clip_layers, "same", self.train, residual=True, name="clips")(clips)
        sets = x.reshape(batch_size, -1, set_count, *x.shape[1:])
        x = jnp.concatenate([reduce_max(sets, 1), sets.mean(axis=1)], axis=-1)
        x = x.reshape(-1, *x.shape[2:])
        x = Stack(s.joint_layers, "same", self.train, residual=True, name="joint")(x)
        strips = PartDense(s.features)(pool_rows(x.astype(jnp.float32)))
        centered = BatchNorm(self.train, affine=False)(strips.reshape(len(strips), -1))
        return unit(centered.reshape(batch_size, set_count, *strips.shape[1:]).mean(axis=1)), None


def build(settings: Settings, task: Task) -> Method:
    def compute_loss(features: Parts, _: None, batch: Batch) -> tuple[Scalar, Metrics]:
        loss = compute_part_contrastive_loss(features, task.per_person, settings.temperature)
        return loss, {"contrastive": loss}

    def embed_frames(variables: Variables, frames: Frames) -> Parts:
        return StripSequenceNet(settings, train=False).apply(variables["network"], frames, None)[0]

    method = metric_method(StripSequenceNet(settings, train=True), compute_loss, settings, task)
    return replace(method, embeddings={"features": Embedding(embed_frames, distance="parts")})
