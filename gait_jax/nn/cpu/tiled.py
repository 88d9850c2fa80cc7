"""Convolution by Winograd's algorithm or the DFT. Supports reverse-mode differentiation only.

Applied along both axes of a tile, a bilinear algorithm reduces to one matrix product over channels.
"""

import functools
import itertools
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from gait_jax.nn.cpu.bilinear import Bilinear, select_algorithm
from gait_jax.nn.cpu.primitives import multiply_matrices
from gait_jax.nn.cpu.tiles import MEMORY_COST, Axis, Transform, estimate_transform_costs
from gait_jax.nn.cpu.window import FeatureMaps, Window

Shape = tuple[int, ...]
_MAX_TILE_SIZE = 24


class _TiledAxis(NamedTuple):
    """One spatial axis of the input, covered by tiles of `tile` outputs.

    A stride gives one short kernel per phase, and a dilation gives interleaved tiles.
    """

    length: int
    window: Window
    tile: int

    @property
    def algorithm(self) -> Bilinear:
        return select_algorithm(self.tile, math.ceil(self.window.size / self.window.stride))

    @property
    def starts(self) -> list[int]:
        """The index of each tile's first output."""
        outputs, dilation = self.window.compute_output_length(self.length), self.window.dilation
        return [start for start in range(outputs) if start % (self.tile * dilation) < dilation]

    def build_axes(self) -> list[Axis]:
        """Returns the axes of the input, kernel and output transforms."""
        (size, stride, _, dilation, _), (data, taps, out) = self.window, self.algorithm

        def build_axis(
            matrix: np.ndarray, sources: np.ndarray, starts: list[int], dilation: int, stride: int
        ) -> Axis:
            tile_indices = np.add.outer(dilation * np.arange(matrix.shape[1]), starts)
            positions = np.add.outer(stride * tile_indices, dilation * np.arange(stride))
            indices = np.append(sources, -1).take(positions, mode="clip")
            return Axis(matrix, indices, int(sources.max()) + 1)

        input_indices = self.window.compute_source_indices(self.length)
        output_indices = np.arange(self.window.compute_output_length(self.length))
        return [
            build_axis(data, input_indices, self.starts, dilation, stride),
            build_axis(taps, np.arange(size), [0], 1, stride),
            build_axis(out.T, output_indices, self.starts, dilation, 1),
        ]


def _estimate_cost(shape: Shape, outputs: int, window: Window, tile: Shape) -> int:
    """Returns the estimated time of a forward pass, in multiply-adds."""
    tiled_axes = [_TiledAxis(shape[axis + 1], window, tile[axis]) for axis in range(2)]
    vertical, horizontal = (tiled_axis.algorithm for tiled_axis in tiled_axes)
    inputs = shape[3] * window.stride**2
    rows = shape[0] * math.prod(len(tiled_axis.starts) for tiled_axis in tiled_axes)
    data, taps, out = (
        min(estimate_transform_costs(*pair)) for pair in zip(vertical, horizontal, strict=True)
    )
    copied = inputs * vertical.data.shape[1] * horizontal.data.shape[1] + outputs * math.prod(tile)
    product = rows * inputs * outputs + MEMORY_COST * (rows * (inputs + outputs) + inputs * outputs)
    return (
        rows * (inputs * data + outputs * out + 3 * MEMORY_COST * copied // 2)
        + inputs * outputs * taps
        + len(vertical.data) * len(horizontal.data) * product
    )


@functools.cache
def _select_tile(shape: Shape, outputs: int, window: Window) -> Shape:
    """Returns the tile of lowest estimated cost. Timing would make rounding nondeterministic."""
    lengths = map(window.compute_output_length, shape[1:3])
    tiles = itertools.product(*(range(1, min(length, _MAX_TILE_SIZE) + 1) for length in lengths))
    return min(tiles, key=functools.partial(_estimate_cost, shape, outputs, window))


def estimate_relative_cost(shape: Shape, outputs: int, window: Window) -> float:
    """Returns the estimated time for an input of `shape`, relative to the direct sum's."""
    pixel_count = math.prod(map(window.compute_output_length, shape[1:3]))
    direct_cost = pixel_count * shape[0] * shape[3] * outputs * window.size**2
    tile = _select_tile(shape, outputs, window)
    return _estimate_cost(shape, outputs, window, tile) / direct_cost


def _build_transforms(shape: Shape, window: Window, tile: Shape) -> list[Transform]:
    """Returns the input, kernel and output transforms."""
    axes = (_TiledAxis(shape[axis + 1], window, tile[axis]).build_axes() for axis in range(2))
    return list(map(Transform, *axes))


def _transform_kernel(taps: Transform, kernel: Array) -> Array:
    """Transforms `kernel` from (size, size, in, out) to (products, phases × in, out)."""
    flat = taps.forward(kernel.reshape(1, *kernel.shape[:2], -1))
    return flat.reshape(len(flat), -1, kernel.shape[-1])


@jax.jit(static_argnames=("window", "tile"))
def convolve_tiled(
    x: FeatureMaps, kernel: Array, window: Window, tile: Shape | None = None
) -> FeatureMaps:
    """Convolves `x` in tiles of `tile` (rows, columns) outputs, by default the cheapest size."""
    tile = tile or _select_tile(x.shape, kernel.shape[3], window)
    data, taps, out = _build_transforms(x.shape, window, tile)
    return out.adjoint(multiply_matrices(data.forward(x), _transform_kernel(taps, kernel)))


@jax.jit(static_argnames=("window", "size"))
def convolve_transposed(x: FeatureMaps, kernel: Array, window: Window, size: Shape) -> FeatureMaps:
    """Applies the transpose of `convolve_tiled` for inputs of `size`, without zero insertion."""
    shape = (len(x), *size, kernel.shape[2])
    data, taps, out = _build_transforms(shape, window, _select_tile(shape, x.shape[3], window))
    return data.adjoint(multiply_matrices(out.forward(x), _transform_kernel(taps, kernel).mT))
