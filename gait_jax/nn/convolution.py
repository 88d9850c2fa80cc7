"""Channels-last convolution layers that select an algorithm by shape and platform."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from gait_jax.nn.compiler import get_platform
from gait_jax.nn.cpu.dispatch import convolve_on_cpu
from gait_jax.nn.cpu.primitives import apply_optimization_barrier
from gait_jax.nn.cpu.tiled import convolve_transposed
from gait_jax.nn.cpu.window import FeatureMaps, Window, convolve_with_xla

Images = FeatureMaps
PaddingName = Literal["same", "valid"]


def _create_kernel(layer: nn.Module, x: Array, sizes: tuple[int, ...], groups: int = 1) -> Array:
    shape = (*sizes, x.shape[-1] // groups, layer.features)
    return layer.param("kernel", nn.initializers.lecun_normal(), shape).astype(x.dtype)


def _add_bias(layer: nn.Module, y: Array) -> Array:
    if not layer.use_bias:
        return y
    bias = layer.param("bias", nn.initializers.zeros, (layer.features,))
    return y + lax.broadcast_to_rank(bias.astype(y.dtype), y.ndim)


class Conv(nn.Module):
    """A convolution in its input's dtype, with the parameters of `flax.linen.Conv`.

    The input is (*batch, *spatial, channels), with any number of batch axes.

    Attributes:
        size: An integer for a square 2-D kernel, or one length for each of up to 3 spatial axes.
        stride: An integer for all spatial axes, or one for each.
        padding: "same" and "reflect" add `dilation * (size - 1) // 2` positions on both sides.
        groups: Flax's `feature_group_count`. The input channel count makes the layer depthwise.
    """

    features: int
    size: int | tuple[int, ...]
    stride: int | tuple[int, ...] = 1
    padding: PaddingName | Literal["reflect"] = "same"
    use_bias: bool = True
    dilation: int = 1
    groups: int = 1

    def _build_window(self, size: int, stride: int) -> Window:
        pad = 0 if self.padding == "valid" else self.dilation * (size - 1) // 2
        return Window(size, stride, pad, self.dilation, self.padding == "reflect")

    @nn.compact
    def __call__(self, x: Array) -> Array:
        sizes = (self.size,) * 2 if isinstance(self.size, int) else self.size
        strides = (self.stride,) * len(sizes) if isinstance(self.stride, int) else self.stride
        windows = [self._build_window(*axis) for axis in zip(sizes, strides, strict=True)]
        kernel, batch_rank = _create_kernel(self, x, sizes, self.groups), x.ndim - len(sizes) - 1
        examples = x.reshape(-1, *x.shape[batch_rank:])
        # XLA's convolution compiles as a single program during initialization.
        is_tuned = get_platform() == "cpu" and not self.is_initializing()
        convolve = convolve_on_cpu if is_tuned else convolve_with_xla
        y = convolve(examples, kernel, windows, self.groups)
        return _add_bias(self, y.reshape(*x.shape[:batch_rank], *y.shape[1:]))


class Deconv(nn.Module):
    """A 2× upsampling layer, with the parameters of a 4×4, stride-2 `flax.linen.ConvTranspose`."""

    features: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        kernel, output_size = _create_kernel(self, x, (4, 4)), (2 * x.shape[1], 2 * x.shape[2])
        if get_platform() == "cpu":
            window = Window(4, stride=2, padding=1)
            flipped = kernel[::-1, ::-1].mT.astype(jnp.float32)
            y = convolve_transposed(x.astype(jnp.float32), flipped, window, output_size).astype(
                x.dtype
            )
        else:
            y = lax.conv_transpose(x, kernel, (2, 2), "SAME")
        return _add_bias(self, apply_optimization_barrier(y))
