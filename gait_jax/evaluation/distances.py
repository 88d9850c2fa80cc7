"""Distances in blocks, so that memory does not grow with queries × gallery.

Features have shape (rows, dim), or (rows, parts, dim) for the mean of per-part Euclidean distances.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_DISTANCES_PER_BLOCK = 2**22
_MIN_BLOCK_ROWS = 256  # With fewer rows, the product with a large gallery is memory-bound.

Features = Float[np.ndarray, "_rows *parts dim"]


def lift_features(*arrays: np.ndarray) -> list[np.ndarray]:
    """Maps each row x to float32 [x, ‖x‖², 1], so that a matrix product gives squared distances.

    All `arrays` get the same shift and scale, so that an offset causes no loss of precision. The
    center consists of values from the data and the scale is a power of two, which preserves exact
    ties, such as those of binary codes.
    """
    if arrays[0].ndim == 3:
        flat_arrays = lift_features(*(x.reshape(-1, x.shape[-1]) for x in arrays))
        if (part_count := arrays[0].shape[1]) == 1:
            return flat_arrays
        return [x.reshape(-1, part_count, x.shape[-1]) for x in flat_arrays]
    sample = arrays[-1][:: len(arrays[-1]) // 32 + 1]
    center = np.sort(sample, axis=0)[len(sample) // 2]
    exponent = np.frexp(max(max(float(x.max()), -float(x.min())) for x in arrays))[1]
    lifted = []
    for x in arrays:
        output, origin = np.empty((len(x), x.shape[1] + 2), np.float32), center
        if abs(exponent) > 20:  # Squares would overflow or underflow float32.
            x, origin = np.ldexp(x, -exponent), np.ldexp(center, -exponent)
        centered = np.subtract(x, origin, out=output[:, :-2])
        output[:, -2], output[:, -1] = np.einsum("nd,nd->n", centered, centered), 1
        lifted.append(output)
    return lifted


def convert_cosine_features(queries: Features, gallery: Features) -> list[np.ndarray]:
    """Returns rows whose squared distance is 2 × parts × the mean per-part cosine distance.

    A part that is zero has similarity 0 to every other. Two extra columns, one for each side, make
    up the length that such parts lack.
    """
    converted = []
    for column, x in zip((-2, -1), (queries, gallery), strict=True):
        parts = x.reshape(len(x), -1, x.shape[-1])
        magnitudes = abs(parts).max(axis=2, keepdims=True)
        parts = parts / np.where(magnitudes, magnitudes, 1)  # Squares could overflow or underflow.
        parts /= np.maximum(np.linalg.norm(parts, axis=2, keepdims=True), 1)
        rows = np.pad(parts.reshape(len(x), -1), [(0, 0), (0, 2)])
        rows[:, column] = np.sqrt((magnitudes == 0).sum(axis=(1, 2)))
        converted.append(rows)
    return converted


@jax.jit
def _compute_squared_distances(queries: Array, gallery: Array) -> Array:
    if queries.ndim == 3:

        def add_part_distances(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
            return total + jnp.sqrt(jnp.maximum(_compute_squared_distances(*pair), 0)), None

        zeros = jnp.zeros((len(queries), len(gallery)))
        total, _ = jax.lax.scan(
            add_part_distances, zeros, (queries.swapaxes(0, 1), gallery.swapaxes(0, 1))
        )
        return (total / queries.shape[1]) ** 2
    duals = jnp.concatenate([-2 * queries[:, :-2], queries[:, :-3:-1]], axis=1)
    return jnp.matmul(duals, gallery.T, precision="highest")


def iterate_distance_blocks(queries: Features, gallery: Features) -> Iterator[tuple[slice, Array]]:
    """Yields row blocks of the squared distances between lifted `queries` and `gallery`.

    All blocks have one shape, to compile only once. Rows beyond a slice's length are padding.
    """
    block_count = -(-len(queries) // max(_MIN_BLOCK_ROWS, _DISTANCES_PER_BLOCK // len(gallery)))
    block_size, device_gallery = -(-len(queries) // block_count), jax.device_put(gallery)
    for start in range(0, len(queries), block_size):
        block = queries.take(start + np.arange(block_size), axis=0, mode="clip")
        stop = min(start + block_size, len(queries))
        yield slice(start, stop), _compute_squared_distances(block, device_gallery)


def iterate_matrix_blocks(distances: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields copies of row blocks of `distances`, in a floating-point type that holds them."""
    block_size = max(1, _DISTANCES_PER_BLOCK // distances.shape[1])
    dtype = np.result_type(distances, np.float32)
    for start in range(0, len(distances), block_size):
        block = slice(start, min(start + block_size, len(distances)))
        yield block, np.array(distances[block], dtype, order="C")


def find_nearest(queries: Features, gallery: Features) -> Int[np.ndarray, " queries"]:
    """Returns the index of each query's nearest `gallery` row, or the lowest index in a tie."""
    blocks = iterate_distance_blocks(*lift_features(queries, gallery))
    return np.concatenate([np.asarray(block).argmin(axis=1) for _, block in blocks])[: len(queries)]
