"""Depthwise convolution as shifted multiply-adds. XLA's CPU kernel is over ten times slower."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from gait_jax.nn.cpu.primitives import apply_optimization_barrier
from gait_jax.nn.cpu.window import FeatureMaps, Window

_WINDOW = Window(3, padding=1)


def supports_depthwise(x: Array, kernel: Array, windows: Sequence[Window]) -> bool:
    """Returns whether `kernel` is one 3×3 filter per channel, and keeps the size of `x`."""
    return list(windows) == [_WINDOW] * 2 and kernel.shape[2:] == (1, x.shape[-1])


def _list_shifts(x: FeatureMaps) -> list[FeatureMaps]:
    """Returns the input of each of the kernel's taps, in row-major order."""
    padded = apply_optimization_barrier(jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))))
    height, width = x.shape[1:3]
    return [padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)]


@jax.jit
def _sum_taps(x: FeatureMaps, kernel: Array) -> FeatureMaps:
    products = map(jnp.multiply, _list_shifts(x), kernel.reshape(9, 1, 1, 1, -1))
    return functools.reduce(jnp.add, products)


@jax.custom_vjp
def convolve_depthwise(x: FeatureMaps, kernel: Array) -> FeatureMaps:
    """Correlates `x` with a (3, 3, 1, channels) `kernel`, with zero padding."""
    return _sum_taps(x, kernel)


def _convolve_forward(x: FeatureMaps, kernel: Array) -> tuple[FeatureMaps, tuple[Array, Array]]:
    # In inference the sum fuses with the next layer. In training, each reader would recompute it.
    return apply_optimization_barrier(_sum_taps(x, kernel)), (x, kernel)


@jax.jit
def _convolve_backward(residuals: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (x, kernel), gradient = residuals, apply_optimization_barrier(gradient)
    tap_gradients = [(shifted * gradient).sum((0, 1, 2)) for shifted in _list_shifts(x)]
    input_gradient = apply_optimization_barrier(_sum_taps(gradient, kernel[::-1, ::-1]))
    return input_gradient, jnp.stack(tap_gradients).reshape(kernel.shape)


convolve_depthwise.defvjp(_convolve_forward, _convolve_backward)
