"""Random projective warps of silhouettes, as matrices from output to source coordinates.

Coordinates are homogeneous (x, y, 1), in pixels of the aligned frame, from its center.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gait_jax.data.silhouettes import SIZE

Homography = Float[Array, "3 3"]
_MAX_DEGREES = 10
_MAX_CORNER_SHIFT = 10
_HALF_SIZE = SIZE / 2


def sample_flip(key: Array) -> Homography:
    return jnp.diag(jnp.array([-1.0, 1.0, 1.0]))


def sample_rotation(key: Array) -> Homography:
    angle = jnp.deg2rad(_MAX_DEGREES * jax.random.uniform(key, minval=-1))
    cosine, sine = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def sample_perspective(key: Array) -> Homography:
    """Maps the frame to a trapezoid, whose four corners are moved inward along their rows."""
    left, right = _MAX_CORNER_SHIFT * jax.random.uniform(key, (2, 2))
    depth = SIZE / (SIZE - left - right)  # Of the top and the bottom row.
    rows = jnp.stack([depth * (left - right) / 2, depth * jnp.array([-1, 1]) * _HALF_SIZE, depth])
    slope, intercept = (rows[:, 1] - rows[:, 0]) / SIZE, rows.mean(axis=1)
    return jnp.stack([jnp.array([1.0, 0, 0]), slope, intercept], axis=1)


def sample_affine(key: Array) -> Homography:
    """Maps one triangle to another. Each has three corners of the frame, moved inward."""
    signs = np.array([[[-1, 1, -1], [-1, -1, 1]]])
    corners = signs * (_HALF_SIZE - _MAX_CORNER_SHIFT * jax.random.uniform(key, (2, 2, 3)))
    source, output = jnp.pad(corners, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    # The adjugate's rows are cross products. Unlike `inv`, it calls no solver library.
    adjugate = jnp.cross(jnp.roll(output.T, -1, axis=0), jnp.roll(output.T, -2, axis=0))
    return jnp.matmul(source, adjugate, precision="highest") / (adjugate[0] @ output[:, 0])


def warp_frames(
    frames: Float[Array, "time height width"], homography: Homography
) -> Float[Array, "time height width"]:
    """Resamples `frames` with bilinear interpolation and zero padding."""
    _, height, width = frames.shape
    center = np.array([[width - 1], [height - 1]]) / 2
    grid = np.indices((height, width))[::-1].reshape(2, -1) - center
    source = homography[:, :1] * grid[:1] + homography[:, 1:2] * grid[1:] + homography[:, 2:]
    x, y = source[:2] / source[2:] + center
    pixels = frames.reshape(len(frames), -1).T  # A gather then copies whole rows.
    warped = jnp.zeros_like(pixels)
    for row in (jnp.floor(y), jnp.floor(y) + 1):
        for column in (jnp.floor(x), jnp.floor(x) + 1):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            weight = is_inside * (1 - abs(y - row)) * (1 - abs(x - column))
            warped += weight[:, None] * pixels.at[(row * width + column).astype(int)].get(
                mode="clip"
            )
    return warped.T.reshape(frames.shape)
