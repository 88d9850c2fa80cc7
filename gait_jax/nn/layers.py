"""Normalization, pooling and projection layers that methods share."""

import contextlib
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from gait_jax.nn.compiler import get_dtype_name, get_platform
from gait_jax.nn.convolution import FeatureMaps
from gait_jax.nn.cpu.primitives import apply_optimization_barrier, multiply_matrices

DEVICE_AXIS = "devices"  # The name of the axis that the training step is mapped over.
_MIN_VECTORIZED_CHANNELS = 32  # XLA's CPU backend vectorizes shorter channel loops poorly.


def get_compute_dtype() -> jnp.dtype:
    """Returns the dtype of activations. Parameters, statistics and losses are always float32."""
    default = "float32" if get_platform() in ("cpu", "any") else "bfloat16"
    return jnp.dtype(default if get_dtype_name() == "auto" else get_dtype_name())


def whole_batch(x: Array) -> Array:
    """Gathers all devices' shards of `x` into the global batch, inside the training step."""
    return lax.all_gather(x, DEVICE_AXIS, tiled=True)


def get_device_shard(x: Array) -> Array:
    """Returns this device's shard of the global batch `x`, inside the training step."""
    size = len(x) // lax.axis_size(DEVICE_AXIS)
    return lax.dynamic_slice_in_dim(x, lax.axis_index(DEVICE_AXIS) * size, size)


def split_key_per_example(key: Array, shard_size: int) -> Array:
    """Returns a key for each example on this device, independent of the device count."""
    return get_device_shard(jax.random.split(key, shard_size * lax.axis_size(DEVICE_AXIS)))


def apply_dropout(x: Array, rate: float, key: Array) -> Array:
    if not rate:
        return x
    sample_mask = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, x.shape[1:]))
    return jnp.where(sample_mask(split_key_per_example(key, len(x))), x / (1 - rate), 0)


def _compute_moments(x: Array, axes: tuple[int, ...]) -> Array:
    """Returns the stacked means of x and x² over `axes`."""
    x = x.astype(jnp.float32)
    return jnp.stack([x.mean(axes), (x * x).mean(axes)])


def _compute_variance(mean: Array, mean_square: Array) -> Array:
    return jnp.maximum(mean_square - mean * mean, 0)


def _apply_normalization(
    x: Array, mean: Array, variance: Array, scale: Array, bias: Array
) -> Array:
    """Applies one multiply-add, whose gradient reads `x` twice instead of five times."""
    gain = scale * lax.rsqrt(variance + 1e-5)
    terms, shape = [gain, bias - mean * gain], x.shape
    if x.ndim == 4 and shape[3] < _MIN_VECTORIZED_CHANNELS:
        terms = [jnp.tile(term, shape[2]) for term in terms]
        x = x.reshape(*shape[:2], -1)
    elif x.ndim == 4:
        terms = [term[..., None, :] for term in terms]
    gain, shift = (
        lax.broadcast_to_rank(term, x.ndim) for term in apply_optimization_barrier(terms)
    )
    return (x * gain + shift).astype(x.dtype).reshape(shape)


class _Norm(nn.Module):
    train: bool
    affine: bool

    @nn.compact
    def __call__(self, x: Array) -> Array:
        shape, scale, bias = x.shape[-1:], jnp.ones(()), jnp.zeros(())
        means = self.variable("batch_stats", "mean", jnp.zeros, shape)
        variances = self.variable("batch_stats", "var", jnp.ones, shape)
        if self.affine:
            scale = self.param("scale", nn.initializers.ones, shape)
            bias = self.param("bias", nn.initializers.zeros, shape)
        mean, variance = means.value, variances.value
        if self.train and not self.is_initializing():
            moments = _compute_moments(x, tuple(range(x.ndim - 1)))
            with contextlib.suppress(NameError):  # DEVICE_AXIS is unbound outside the step.
                moments = lax.pmean(moments, DEVICE_AXIS)
            mean, mean_square = moments
            variance = _compute_variance(mean, mean_square)
            means.value = 0.9 * means.value + 0.1 * mean
            variances.value = 0.9 * variances.value + 0.1 * variance
        return _apply_normalization(x, mean, variance, scale, bias)


class BatchNorm(nn.Module):
    """Batch norm, with float32 statistics and an output in the input's dtype.

    Its outputs and variables match those of a module that wraps `flax.linen.BatchNorm`. Inside the
    training step, its statistics span all devices.
    """

    train: bool
    affine: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return _Norm(self.train, self.affine, name="BatchNorm_0")(x)


def apply_instance_norm(x: FeatureMaps) -> FeatureMaps:
    """Normalizes each feature map to zero mean and unit variance, with float32 statistics."""
    mean, mean_square = _compute_moments(x, (1, 2))[:, :, None]
    return _apply_normalization(
        x, mean, _compute_variance(mean, mean_square), jnp.ones(()), jnp.zeros(())
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def reduce_max(x: Array, axis: int | tuple[int, ...]) -> Array:
    """Returns `x.max(axis)`, with a gradient that tolerates rounding differences.

    JAX's default gradient tests x == max, which fails if XLA recomputes `x` with other rounding.
    """
    return apply_optimization_barrier(x).max(axis)


@reduce_max.defjvp
def _reduce_max_jvp(
    axis: int | tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    x = lax.optimization_barrier(primals[0])
    maximum = x.max(axis, keepdims=True)
    is_maximum = x >= maximum - 1e-5 * (1 + abs(maximum))
    tie_count = jnp.maximum(is_maximum.sum(axis, x.dtype), 1)
    return maximum.squeeze(axis), jnp.where(is_maximum, tangents[0], 0).sum(axis) / tie_count


def _split_into_blocks(x: FeatureMaps, block_size: int) -> Array:
    rows, columns = x.shape[1] // block_size, x.shape[2] // block_size
    cropped = x[:, : rows * block_size, : columns * block_size]
    return cropped.reshape(-1, rows, block_size, columns, block_size, x.shape[3])


def _get_block_corners(blocks: Array) -> list[FeatureMaps]:
    return [blocks[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


@jax.custom_vjp
def _pool_blocks(blocks: Array) -> FeatureMaps:
    return functools.reduce(jnp.maximum, _get_block_corners(blocks))


def _pool_blocks_forward(blocks: Array) -> tuple[FeatureMaps, Array]:
    a, b, c, d = _get_block_corners(blocks)
    upper, lower = jnp.maximum(a, b), jnp.maximum(c, d)
    max_index = jnp.where(upper >= lower, b > a, 2 + (d > c)).astype(jnp.int8)
    return jnp.maximum(upper, lower), apply_optimization_barrier(max_index)


def _pool_blocks_backward(max_index: Array, gradient: FeatureMaps) -> tuple[Array]:
    corner = jnp.arange(4, dtype=jnp.int8).reshape(1, 1, 2, 1, 2, 1)
    return (jnp.where(max_index[:, :, None, :, None] == corner, gradient[:, :, None, :, None], 0),)


_pool_blocks.defvjp(_pool_blocks_forward, _pool_blocks_backward)


def apply_max_pool(x: FeatureMaps) -> FeatureMaps:
    """Applies 2×2 max pooling, dropping an odd last row or column."""
    return apply_optimization_barrier(
        _pool_blocks(
            apply_optimization_barrier(_split_into_blocks(apply_optimization_barrier(x), 2))
        )
    )


def pool_rows(x: FeatureMaps) -> Float[Array, "batch rows channels"]:
    """Returns the mean plus the maximum of each row of `x`."""
    x = apply_optimization_barrier(x)
    return apply_optimization_barrier(x.mean(axis=2) + reduce_max(x, 2))


def apply_mean_pool(x: FeatureMaps, block_size: int) -> FeatureMaps:
    """Averages blocks of `block_size` × `block_size` pixels, dropping incomplete blocks."""
    return _split_into_blocks(x, block_size).mean(axis=(2, 4))


def reduce_windows(x: FeatureMaps, reduce: Callable[[Array, Array], Array]) -> FeatureMaps:
    """Applies `reduce` to 3×3 windows, with a stride of 2 and zero padding."""
    for axis in (1, 2):
        x = jnp.pad(
            apply_optimization_barrier(x), [(int(index == axis),) * 2 for index in range(4)]
        )
        taps = (lax.slice_in_dim(x, tap, x.shape[axis] - 2 + tap, 2, axis) for tap in range(3))
        x = functools.reduce(reduce, taps)
    return apply_optimization_barrier(x)


def average_windows(x: FeatureMaps) -> FeatureMaps:
    """Averages 3×3 windows with a stride of 2, excluding the padding."""
    return reduce_windows(x, jnp.add) / reduce_windows(jnp.ones_like(x[:1, :, :, :1]), jnp.add)


def unstack_channels(x: FeatureMaps, group_size: int, axis: int = -1) -> Array:
    """Returns (batch, groups, height, width), with each group's channels inserted at `axis`."""
    planes = apply_optimization_barrier(jnp.moveaxis(x, -1, 1))
    groups = planes.reshape(x.shape[0], -1, group_size, *x.shape[1:3])
    return apply_optimization_barrier(jnp.moveaxis(groups, 2, axis))


def compute_norm(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch"]:
    """Returns the Euclidean norm over the last axis, with a finite gradient at zero."""
    return jnp.sqrt(jnp.sum(x * x, axis=-1) + 1e-12)


def unit(x: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    return x / compute_norm(x)[..., None]


class PartDense(nn.Module):
    """A separate linear map for each part of the body."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch parts dim"]) -> Float[Array, "batch parts features"]:
        init = nn.initializers.lecun_normal(batch_axis=0)
        kernel = self.param("kernel", init, (*x.shape[1:], self.features))
        return multiply_matrices(x.swapaxes(0, 1), kernel).swapaxes(0, 1)


class CosineClassifier(nn.Module):
    """A training head: batch norm, then each part's cosine with each identity's class center."""

    identity_count: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch parts dim"]
    ) -> Float[Array, "batch parts identities"]:
        x = BatchNorm(train=True)(x.reshape(len(x), -1)).reshape(x.shape)
        shape = (x.shape[1], self.identity_count, x.shape[2])
        centers = self.param("centres", nn.initializers.normal(0.1), shape)
        return jnp.einsum("bpd,pcd->bpc", unit(x), unit(centers))
