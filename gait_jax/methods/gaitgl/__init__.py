"""GaitGL (Lin et al., ICCV 2021): global and local 3-D convolutions, in its CASIA-B form."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar
from pydantic import PositiveInt

from gait_jax.methods.method import Method, Task
from gait_jax.methods.part_network import Classifier, PartNetworkSettings, build_part_method
from gait_jax.nn.convolution import Conv, FeatureMaps
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor
from gait_jax.nn.layers import BatchNorm, PartDense, apply_max_pool
from gait_jax.nn.losses import compute_cross_entropy
from gait_jax.nn.opengait import create_opengait_layout
from gait_jax.nn.sequences import (
    Mask,
    Parts,
    fill_padding,
    merge_time,
    pool_time,
    split_strips,
    split_time,
)
from gait_jax.training.optimizers import Optimizer

Volumes = Float[Array, "batch time _ width _"]
_TEMPORAL_STRIDE = 3
_INITIAL_EXPONENT = 6.5


class Settings(PartNetworkSettings):
    """The sizes of GaitGL.

    Attributes:
        widths: The channel counts of the stem, the first global-local layer, and the other two.
        strips: The strip count of the local convolutions.
        parts: Half of them are global and half are local. Each has `widths[2]` features.
    """

    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)
    strips: PositiveInt = 8
    parts: PositiveInt = 64
    optimizer: Optimizer = Optimizer(kind="adam_l2", rate=1e-4, weight_decay=5e-4, decay_all=True)


def repeat_short_sequences(pixels: Array, mask: Mask) -> tuple[Array, Array]:
    """Repeats sequences of 1 and 2 frames to 3 and 4, so that aggregation has an output."""
    times, lengths = jnp.arange(jax.core.max_dim(mask.shape[1], 4)), mask.sum(axis=1)
    lengths = jnp.where(lengths < _TEMPORAL_STRIDE, lengths + 2, lengths)
    return pixels[:, times % mask.shape[1]], times[None] < lengths[:, None]


def pool_generalized_mean(x: FeatureMaps, exponent: Scalar, part_count: int) -> Parts:
    """Returns (mean of x^exponent)^(1 / exponent) for each strip, in float32."""
    strips = split_strips(jnp.maximum(x.astype(jnp.float32), 1e-6), part_count)
    # In the log domain, since (1e-6)^6.5 is below the smallest normal float32.
    log_sum = nn.logsumexp(exponent * jnp.log(strips), axis=(2, 3))
    return jnp.exp((log_sum - jnp.log(strips.shape[2] * strips.shape[3])) / exponent)


class GlobalLocalConv(nn.Module):
    """Returns a 3×3×3 convolution of the whole maps, and another of separately padded strips."""

    width: int
    strips: int

    @nn.compact
    def __call__(self, x: Volumes, mask: Mask) -> tuple[Volumes, Volumes]:
        x = fill_padding(x, mask)
        global_maps = Conv(self.width, (3, 3, 3), use_bias=False, name="global")(x)
        strips = split_strips(x, self.strips).swapaxes(1, 2)
        strips = Conv(self.width, (3, 3, 3), use_bias=False, name="local")(strips)
        local_maps = strips.swapaxes(1, 2).reshape(global_maps.shape)
        return nn.leaky_relu(global_maps), nn.leaky_relu(local_maps)


class GaitGL(nn.Module):
    settings: Settings
    train: bool

    @nn.compact
    def __call__(self, pixels: Array, mask: Mask) -> Parts:
        (stem_width, middle_width, width), strips = self.settings.widths, self.settings.strips
        x, mask = repeat_short_sequences(pixels, mask)
        x = Conv(stem_width, (3, 3, 3), use_bias=False, name="stem")(fill_padding(x, mask))

        # Local temporal aggregation. An output is valid if the last of its frames is.
        window = (_TEMPORAL_STRIDE, 1, 1)
        aggregate = Conv(stem_width, window, window, "valid", use_bias=False, name="aggregation")
        x = nn.leaky_relu(aggregate(nn.leaky_relu(x)))
        mask = mask[:, _TEMPORAL_STRIDE * jnp.arange(1, x.shape[1] + 1) - 1]

        x = jnp.add(*GlobalLocalConv(middle_width, strips, name="layer0")(x, mask))
        x = split_time(apply_max_pool(merge_time(x)), mask)
        x = jnp.add(*GlobalLocalConv(width, strips, name="layer1")(x, mask))
        branches = GlobalLocalConv(width, strips, name="layer2")(x, mask)
        x = jnp.concatenate([pool_time(branch, mask) for branch in branches], axis=1)

        exponent = self.param("exponent", nn.initializers.constant(_INITIAL_EXPONENT), ())
        parts = pool_generalized_mean(x, exponent, self.settings.parts)
        return BatchNorm(self.train, name="norm")(PartDense(width, name="head")(parts))


def create_checkpoint_layout() -> CheckpointLayout:
    names: dict[str, str | ForeignTensor] = {
        "stem": "conv3d.0.conv3d",
        "aggregation": "LTA.0.conv3d",
        "exponent": ForeignTensor("HPP.p", lambda tensor: tensor.reshape(())),
        "norm": "Bn",
    }
    for index, layer in enumerate(("GLConvA0", "GLConvA1", "GLConvB2")):
        for branch in ("global", "local"):
            names[f"layer{index}/{branch}"] = f"{layer}.{branch}_conv3d.conv3d"
    return create_opengait_layout(names, head="Head0", ignored=("Head1.*",))


def build(settings: Settings, task: Task) -> Method:
    classifier = Classifier(PartDense(task.people), compute_cross_entropy)
    layout = create_checkpoint_layout()
    return build_part_method(
        lambda train: GaitGL(settings, train), settings, task, layout, classifier
    )
