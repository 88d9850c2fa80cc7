"""GaitPart (Fan et al., CVPR 2020): focal convolutions, and short-range motion of each part."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, PositiveInt

from gait_jax import settings as base
from gait_jax.methods.method import Method, Task
from gait_jax.methods.part_network import PartNetworkSettings, build_part_method
from gait_jax.nn.convolution import Conv
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor
from gait_jax.nn.layers import PartDense, apply_max_pool, reduce_max
from gait_jax.nn.opengait import create_opengait_layout
from gait_jax.nn.sequences import (
    Mask,
    Parts,
    fill_padding,
    merge_time,
    pool_pyramid,
    pool_time,
    split_strips,
    split_time,
)
from gait_jax.training.optimizers import Optimizer

PartSequences = Float[Array, "batch time parts _"]
_SQUEEZE_RATIO = 4


class FocalLayer(base.Settings):
    """A convolution of each of `strips` separately padded strips, then 2×2 pooling if `pool`."""

    width: PositiveInt
    strips: PositiveInt = 1
    pool: bool = False


class Settings(PartNetworkSettings):
    """The sizes of GaitPart. The first of `layers` is 5×5, and the others are 3×3."""

    layers: tuple[FocalLayer, ...] = Field(
        (
            FocalLayer(width=32),
            FocalLayer(width=32, pool=True),
            FocalLayer(width=64, strips=4),
            FocalLayer(width=64, strips=4, pool=True),
            FocalLayer(width=128, strips=8),
            FocalLayer(width=128, strips=8),
        ),
        min_length=1,
    )
    parts: PositiveInt = 16
    features: PositiveInt = 128
    optimizer: Optimizer = Optimizer(rate=1e-4)


def stack_windows(x: PartSequences, mask: Mask, size: int, fill: float = 0.0) -> Array:
    """Returns the `size` frames around each frame on a new first axis, padded with `fill`."""
    padding = ((0, 0), (size // 2, size // 2), (0, 0), (0, 0))
    padded = jnp.pad(fill_padding(x, mask, fill), padding, constant_values=fill)
    return jnp.stack([padded[:, start : start + x.shape[1]] for start in range(size)])


class PartConv(nn.Module):
    """A temporal convolution with a separate kernel for each part."""

    features: int
    size: int

    @nn.compact
    def __call__(self, x: PartSequences, mask: Mask) -> PartSequences:
        initialize, shape = nn.initializers.xavier_uniform(), (self.size, x.shape[3], self.features)
        kernels = [self.param(f"part{part}", initialize, shape) for part in range(x.shape[2])]
        windows = stack_windows(x, mask, self.size)
        return jnp.einsum("kbtpi,pkio->btpo", windows, jnp.stack(kernels))


class MicroMotion(nn.Module):
    """A micro-motion template builder: a sliding mean plus maximum, with channel attention."""

    window: int

    @nn.compact
    def __call__(self, x: PartSequences, mask: Mask) -> PartSequences:
        width = x.shape[3]
        hidden = PartConv(max(width // _SQUEEZE_RATIO, 1), 3, name="squeeze")(x, mask)
        # The two convolutions together span the window.
        logits = PartConv(width, self.window - 2, name="expand")(nn.leaky_relu(hidden), mask)
        mean = stack_windows(x, mask, self.window).mean(axis=0)
        maximum = reduce_max(stack_windows(x, mask, self.window, -jnp.inf), 0)
        return (mean + maximum) * nn.sigmoid(logits)


class GaitPart(nn.Module):
    settings: Settings

    @nn.compact
    def __call__(self, pixels: Array, mask: Mask) -> Parts:
        x = merge_time(pixels)
        for index, layer in enumerate(self.settings.layers):
            convolve = Conv(layer.width, 3 if index else 5, use_bias=False, name=f"conv{index}")
            x = convolve(split_strips(x, layer.strips)).reshape(*x.shape[:3], layer.width)
            x = nn.leaky_relu(apply_max_pool(x) if layer.pool else x)
        x = split_time(pool_pyramid(x, (self.settings.parts,)), mask)
        x = MicroMotion(3, name="motion3")(x, mask) + MicroMotion(5, name="motion5")(x, mask)
        return PartDense(self.settings.features, name="head")(pool_time(x, mask))


def create_checkpoint_layout(settings: Settings) -> CheckpointLayout:
    names: dict[str, str | ForeignTensor] = {}
    module_index = 0  # OpenGait numbers activations and pooling layers too.
    for index, layer in enumerate(settings.layers):
        names[f"conv{index}"] = f"Backbone.forward_block.feature.{module_index}.conv"
        module_index += 2 + layer.pool
    names |= {
        f"motion{window}/{layer}/part{part}": ForeignTensor(
            f"TFA.pooling_func.conv1d3x{window - 2}.{part}.{index}.conv.weight"
        )
        for window in (3, 5)
        for layer, index in (("squeeze", 0), ("expand", 2))
        for part in range(settings.parts)
    }
    return create_opengait_layout(names, head="Head")


def build(settings: Settings, task: Task) -> Method:
    layout = create_checkpoint_layout(settings)
    return build_part_method(lambda train: GaitPart(settings), settings, task, layout)
