"""Selects a CPU convolution algorithm by shape."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from gait_jax.nn.compiler import is_forward_only
from gait_jax.nn.cpu import depthwise, sliding, tiled
from gait_jax.nn.cpu.primitives import apply_optimization_barrier, multiply_matrices
from gait_jax.nn.cpu.window import FeatureMaps, Window, apply_reflect_padding, convolve_with_xla

_DIRECT_COST_THRESHOLD = 1.6  # Above 1: the direct sum runs below the estimate's peak throughput.


def _convolve_pointwise(x: FeatureMaps, kernel: Array, stride: int) -> FeatureMaps:
    x = lax.slice(apply_optimization_barrier(x), (0,) * 4, x.shape, (1, stride, stride, 1))
    return multiply_matrices(x.reshape(-1, x.shape[-1]), kernel[0, 0]).reshape(*x.shape[:-1], -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_few_channels(x: FeatureMaps, kernel: Array, window: Window) -> FeatureMaps:
    return sliding.convolve_widened(x, kernel, window)


def _convolve_few_channels_backward(
    window: Window, residuals: tuple[FeatureMaps, Array], gradient: FeatureMaps
) -> tuple[FeatureMaps, Array]:
    x, kernel = residuals
    transpose = jax.linear_transpose(lambda w: convolve_with_xla(x, w, [window] * 2), kernel)
    (kernel_gradient,) = transpose(gradient)
    return tiled.convolve_transposed(gradient, kernel, window, x.shape[1:3]), kernel_gradient


_convolve_few_channels.defvjp(
    lambda x, kernel, window: (sliding.convolve_widened(x, kernel, window), (x, kernel)),
    _convolve_few_channels_backward,
)


def _is_direct_sum_faster(x: FeatureMaps, kernel: Array, window: Window) -> bool:
    """Returns False whenever gradients may be needed, since the direct sum's are slow."""
    return (
        is_forward_only()
        and tiled.estimate_relative_cost(x.shape, kernel.shape[3], window) > _DIRECT_COST_THRESHOLD
    )


def _convolve_square(x: FeatureMaps, kernel: Array, window: Window) -> FeatureMaps:
    """Correlates `x` with a (size, size, inputs, outputs) `kernel`, using the fastest algorithm."""
    has_few_channels = kernel.shape[2] < sliding.FEW_CHANNELS
    if window.dilation > 1 or not (has_few_channels or _is_direct_sum_faster(x, kernel, window)):
        return tiled.convolve_tiled(x, kernel, window)
    x, (window, _) = apply_reflect_padding(x, [window] * 2)
    if has_few_channels:
        return _convolve_few_channels(x, kernel, window)
    return sliding.convolve_direct(apply_optimization_barrier(x), kernel, window)


def _convolve_volume(x: Array, kernel: Array, windows: Sequence[Window]) -> Array:
    """Applies a 3-D kernel as a 2-D one, with the taps of the first axis as further channels."""
    size, stride, padding, dilation, reflects = windows[0]
    length = windows[0].compute_output_length(x.shape[1])
    x = jnp.pad(x, [(0, 0), (padding,) * 2, *[(0, 0)] * 3], "reflect" if reflects else "constant")
    starts = range(0, size * dilation, dilation)
    taps = [lax.slice_in_dim(x, i, i + (length - 1) * stride + 1, stride, axis=1) for i in starts]
    frames = apply_optimization_barrier(jnp.concatenate(taps, axis=-1))
    kernel = jnp.concatenate(list(kernel), axis=-2)
    y = convolve_on_cpu(frames.reshape(-1, *frames.shape[2:]), kernel, windows[1:], 1)
    return y.reshape(len(x), length, *y.shape[1:])


def convolve_on_cpu(x: Array, kernel: Array, windows: Sequence[Window], groups: int) -> Array:
    """Returns the result of `convolve_with_xla`, to rounding.

    Only 1×1 kernels multiply in bfloat16. Tiles would amplify its rounding error to 2% or 3%.
    """
    if len(windows) == 3 and groups == 1:
        return _convolve_volume(x, kernel, windows)
    window = windows[0]
    is_dense_square = list(windows) == [window] * 2 and groups == 1
    if is_dense_square and window.size == 1:
        return apply_optimization_barrier(_convolve_pointwise(x, kernel, window.stride))
    dtype, x, kernel = x.dtype, x.astype(jnp.float32), kernel.astype(jnp.float32)
    if is_dense_square:
        y = apply_optimization_barrier(_convolve_square(x, kernel, window))
    elif depthwise.supports_depthwise(x, kernel, windows):
        y = depthwise.convolve_depthwise(x, kernel)
    else:
        y = convolve_with_xla(x, kernel, windows, groups)
    return y.astype(dtype)
