"""Linear maps between feature maps and their transformed tiles.

They use only XLA's fastest CPU operations: whole-pixel copies and row-major matrix products.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gait_jax.nn.cpu.primitives import apply_optimization_barrier
from gait_jax.nn.cpu.window import FeatureMaps

MEMORY_COST = 15  # The time to move one value in memory, in CPU multiply-adds.
Products = Float[Array, "products rows channels"]
_LinearMap = Callable[[Array], Array]


def estimate_transform_costs(vertical: np.ndarray, horizontal: np.ndarray) -> tuple[int, int]:
    """Returns the Kronecker and the separable transform's cost, per tile and channel."""
    (p, rows), (q, columns) = vertical.shape, horizontal.shape

    def estimate_cost(m: int, k: int) -> int:
        return m * k + MEMORY_COST * (m + k)

    separable_cost = columns * estimate_cost(p, rows) + p * estimate_cost(q, columns)
    return estimate_cost(p * q, rows * columns), separable_cost


def _transform_leading_axes(vertical: np.ndarray, horizontal: np.ndarray, x: Array) -> Array:
    """Multiplies the two leading axes of `x` by `vertical` and `horizontal`."""
    kronecker_cost, separable_cost = estimate_transform_costs(vertical, horizontal)
    if kronecker_cost <= separable_cost:
        kronecker = np.kron(vertical, horizontal)
        return jnp.asarray(kronecker, x.dtype) @ x.reshape(kronecker.shape[1], -1)
    rows = jnp.asarray(vertical, x.dtype) @ x.reshape(vertical.shape[1], -1)
    stacked = jnp.broadcast_to(jnp.asarray(horizontal, x.dtype), (len(vertical), *horizontal.shape))
    return stacked @ rows.reshape(len(vertical), horizontal.shape[1], -1)


def _gather_rows(rows: Array, indices: np.ndarray, offsets: np.ndarray) -> Array:
    """Returns `rows[(indices + offsets).ravel()]`, with zeros where `indices` is negative."""
    if offsets.size == 1 and np.array_equal(indices.ravel(), np.arange(len(rows))):
        return rows
    # The barrier stops XLA from constant-folding the sum, and from recomputing it per channel.
    sources = apply_optimization_barrier(
        jnp.asarray(indices.clip(0), jnp.int32) + jnp.asarray(offsets, jnp.int32)
    )
    gathered = rows.at[sources.ravel()].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if indices.min() >= 0:
        return gathered
    mask = (indices >= 0).astype(rows.dtype)[..., None]
    return (gathered.reshape(*sources.shape, -1) * mask).reshape(gathered.shape)


def _define_linear_map(function: _LinearMap, transpose: _LinearMap) -> _LinearMap:
    """Returns `function` with `transpose` as its VJP at every order, which avoids scatters."""
    linear = jax.custom_vjp(function)
    linear.defvjp(
        lambda x: (linear(x), None), lambda _, y: (_define_linear_map(transpose, function)(y),)
    )
    return linear


def _invert_pixel_indices(
    pixels: Int[np.ndarray, " indices"], count: int
) -> Int[np.ndarray, "copies pixels"]:
    """Returns the indices at which each of `count` pixels occurs in `pixels`, padded with -1."""
    copies = np.bincount(pixels + 1, minlength=count + 1)
    offsets, copy = copies.cumsum()[:-1], np.arange(copies[1:].max())[:, None]
    return np.where(copy < copies[1:], np.argsort(pixels).take(offsets + copy, mode="clip"), -1)


class Axis(NamedTuple):
    """The tiling of an axis of `length`. A position of -1 is zero padding."""

    matrix: Float[np.ndarray, "products tile_inputs"]
    positions: Int[np.ndarray, "tile_inputs tiles phases"]
    length: int


class Transform:
    """Maps (batch, height, width, channels) <-> (products, tiles × batch, phases × channels)."""

    def __init__(self, vertical: Axis, horizontal: Axis) -> None:
        self._matrices = vertical.matrix, horizontal.matrix
        self._size = vertical.length, horizontal.length
        rows = vertical.positions[:, None, :, None, :, None]
        columns = horizontal.positions[None, :, None, :, None, :]
        is_valid = (rows >= 0) & (columns >= 0)
        self._pixels = np.where(is_valid, rows * horizontal.length + columns, -1).ravel()
        self._phases = math.prod(is_valid.shape[-2:])
        self.forward = _define_linear_map(self._apply_forward, self._apply_adjoint)
        self.adjoint = _define_linear_map(self._apply_adjoint, self._apply_forward)

    def _apply_forward(self, x: FeatureMaps) -> Products:
        batch, height, width, channels = x.shape
        pixels = apply_optimization_barrier(apply_optimization_barrier(x).reshape(-1, channels))
        offsets = height * width * np.arange(batch).reshape(1, -1, 1)
        tiles = _gather_rows(pixels, self._pixels.reshape(-1, 1, self._phases), offsets)
        transformed = _transform_leading_axes(*self._matrices, apply_optimization_barrier(tiles))
        return transformed.reshape(math.prod(map(len, self._matrices)), -1, self._phases * channels)

    def _apply_adjoint(self, x: Products) -> FeatureMaps:
        phases, channels = self._phases, x.shape[-1] // self._phases
        tiles = _transform_leading_axes(self._matrices[0].T, self._matrices[1].T, x)
        tiles = apply_optimization_barrier(tiles.reshape(-1, channels))
        batch = len(tiles) // len(self._pixels)
        copies = _invert_pixel_indices(self._pixels, math.prod(self._size))
        # Rows of `tiles` are ordered by (tile position, example, phase).
        copies = np.where(copies < 0, -1, copies // phases * batch * phases + copies % phases)
        offsets = phases * np.arange(batch)[:, None]
        terms = (_gather_rows(tiles, indices[None], offsets) for indices in copies)
        pixels = apply_optimization_barrier(functools.reduce(jnp.add, terms))
        return apply_optimization_barrier(pixels.reshape(batch, *self._size, channels))
