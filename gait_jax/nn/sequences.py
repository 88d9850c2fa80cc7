"""Operations over time and over horizontal strips, which the networks on frames share."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from gait_jax.errors import UserError
from gait_jax.nn.convolution import FeatureMaps
from gait_jax.nn.layers import reduce_max

Mask = Bool[Array, "batch time"]
Parts = Float[Array, "batch parts features"]


def merge_time(x: Array) -> Array:
    """Reshapes (batch, time, ...) to (batch × time, ...)."""
    return x.reshape(-1, *x.shape[2:])


def split_time(x: Array, mask: Mask) -> Array:
    """Reshapes (batch × time, ...) to (batch, time, ...)."""
    return x.reshape(*mask.shape, *x.shape[1:])


def fill_padding(x: Array, mask: Mask, value: float = 0.0) -> Array:
    """Sets the padded frames of the (batch, time, ...) array `x` to `value`.

    With zeros, a temporal convolution's valid outputs equal those of the unpadded sequence.
    """
    return jnp.where(jnp.expand_dims(mask, range(2, x.ndim)), x, value)


def pool_time(x: Array, mask: Mask) -> Array:
    """Returns the maximum over the valid frames of the (batch, time, ...) array `x`."""
    return reduce_max(fill_padding(x, mask, -jnp.inf), 1)


def split_strips(x: Array, strip_count: int) -> Array:
    """Reshapes (..., height, width, channels) to (..., strips, rows, width, channels)."""
    *batch_shape, height, width, channels = x.shape
    if height % strip_count:
        raise UserError(
            f"A feature map of height {height} does not divide into {strip_count} strips. "
            "Change the height in data.size, or the method's number of parts or strips."
        )
    return x.reshape(*batch_shape, strip_count, height // strip_count, width, channels)


def pool_pyramid(x: FeatureMaps, strip_counts: tuple[int, ...]) -> Parts:
    """Returns the float32 mean plus maximum of each strip, at each scale in `strip_counts`."""
    scales = (split_strips(x, count) for count in strip_counts)
    parts = [strips.mean((2, 3), jnp.float32) + reduce_max(strips, (2, 3)) for strips in scales]
    return jnp.concatenate(parts, axis=1)
