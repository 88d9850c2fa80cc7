"""Applies a compiled function to any number of rows, in blocks of one shape."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

_MAX_UNBATCHED_ROWS = 8  # Up to this many run one at a time, which is faster than a padded block.
_CPU_ROWS, _ACCELERATOR_ROWS = 64, 256
# Bytes of input. The feature maps inside a network take a hundred to a thousand times more.
_CPU_CACHE_BYTES, _MAX_CPU_BYTES, _MEMORY_PER_INPUT_BYTE = 2**19, 2**20, 2048
_MIN_CACHED_ROWS = 4  # Fewer rows would not amortize reading the weights.


class BlockLimits(NamedTuple):
    """Upper bounds for one device's block. `cache_bytes` does not apply to the smallest blocks."""

    row_count: int
    byte_count: int
    cache_bytes: float = math.inf


def get_block_limits(device: Any, row_count: int | None, shares_cpu: bool) -> BlockLimits:
    """With `shares_cpu`, two blocks of half of `row_count` run concurrently."""
    if memory_bytes := (device.memory_stats() or {}).get("bytes_limit"):
        return BlockLimits(row_count or _ACCELERATOR_ROWS, memory_bytes // _MEMORY_PER_INPUT_BYTE)
    if shares_cpu:
        return BlockLimits(
            math.ceil((row_count or _CPU_ROWS) / 2), _MAX_CPU_BYTES, _CPU_CACHE_BYTES
        )
    return BlockLimits(row_count or _CPU_ROWS, _MAX_CPU_BYTES)


def select_block_size(arrays: PyTree, limits: BlockLimits) -> int:
    """Returns the rows per block and device: `limits.row_count`, halved until the block fits."""
    inputs = jax.tree.leaves(arrays)[0]
    if len(inputs) <= _MAX_UNBATCHED_ROWS:
        return 1
    row_count, row_bytes = limits.row_count, inputs[0].nbytes
    while (row_count > 1 and row_count * row_bytes > limits.byte_count) or (
        row_count > _MIN_CACHED_ROWS and row_count * row_bytes > limits.cache_bytes
    ):
        row_count = math.ceil(row_count / 2)
    return row_count


def apply_in_blocks(
    function: Callable[..., ArrayLike], arrays: PyTree, block_size: int, pool: ThreadPoolExecutor
) -> np.ndarray:
    """Pads the last block by repeating the last row, so that one shape is compiled."""
    row_count = len(jax.tree.leaves(arrays)[0])

    def apply_block(start: int) -> np.ndarray:
        end = start + block_size
        indices = slice(start, end) if end <= row_count else np.r_[start:end].clip(0, row_count - 1)
        return np.asarray(function(*jax.tree.map(lambda array: array[indices], arrays)))

    return np.concatenate(list(pool.map(apply_block, range(0, row_count, block_size))))[:row_count]
