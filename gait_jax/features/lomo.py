"""LOMO: local maximal occurrence (Liao, Hu, Zhu and Li, CVPR 2015), for one image at a time."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.ndimage import gaussian_filter1d

from gait_jax.nn.layers import unit

SIZE = (128, 48)
COLOR_BINS, PATTERN_BINS = 512, 81
_CELL_SIZE = 5  # Windows are 2 × 2 cells, with a stride of one cell.
_SCALE_COUNT = 3

# Channels come first, so that the long axes are the contiguous ones. Values are in [0, 255].
PlanarImage = Float[Array, "3 height width"]
Plane = Float[Array, "height width"]
Codes = Int[Array, "height width"]


def _create_blur_matrix(length: int, sigma: float) -> np.ndarray:
    return gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0, mode="nearest")


def _estimate_quantile(values: Array, fraction: float) -> Array:
    """Bisects to 1/4000 of the range of `values`. Sorting would dominate the run time."""

    def bisect_interval(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        is_above = jnp.mean(values <= middle) < fraction
        return jnp.where(is_above, middle, low), jnp.where(is_above, high, middle)

    return jax.lax.fori_loop(0, 12, bisect_interval, (values.min(), values.max()))[1]


def apply_retinex(image: PlanarImage) -> PlanarImage:
    """Normalizes the illumination of `image`, and preserves each pixel's hue and saturation.

    The new intensity is the mean of log I − log(Gauss_σ ∗ I) over σ = 5 and 20, stretched between
    its 1st and 99th percentiles.
    """
    channels, (height, width) = image + 1, image.shape[1:]
    intensity = channels.mean(axis=0)
    fine_blur, coarse_blur = (
        _create_blur_matrix(height, sigma) @ intensity @ _create_blur_matrix(width, sigma).T
        for sigma in (5, 20)
    )
    reflectance = jnp.log(intensity * jax.lax.rsqrt(fine_blur * coarse_blur))
    low, high = _estimate_quantile(reflectance, 0.01), _estimate_quantile(reflectance, 0.99)
    stretched = 1 + 254 * jnp.clip((reflectance - low) / jnp.maximum(high - low, 1e-2), 0, 1)
    return channels * jnp.minimum(stretched / intensity, 255 / channels.max(axis=0))[None]


def convert_to_hsv(image: PlanarImage) -> PlanarImage:
    """Returns hue, saturation and value, each in [0, 1]."""
    red, green, blue = image
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    choices = [green - blue, blue - red + 2 * chroma]
    scaled_hue = jnp.select([value == red, value == green], choices, red - green + 4 * chroma)
    hue = scaled_hue / jnp.maximum(6 * chroma, 1e-6)
    return jnp.stack([hue + (hue < 0), chroma / jnp.maximum(value, 1e-6), value / 255])


def quantize_channels(channels: PlanarImage) -> Int[Array, "3 height width"]:
    """Quantizes `channels` in [0, 1] to eight levels each."""
    return jnp.minimum(8 * channels, 7).astype(jnp.int32)


def encode_joint_color(channels: Int[Array, "3 height width"]) -> Codes:
    return 64 * channels[0] + 8 * channels[1] + channels[2]


def convert_to_gray(image: PlanarImage) -> Plane:
    return 0.299 * image[0] + 0.587 * image[1] + 0.114 * image[2]


def compute_siltp(plane: Plane, radius: int) -> Codes:
    """Encodes each axial neighbor as a ternary digit: within 30% of the center, above or below."""
    padded, (height, width) = jnp.pad(plane, radius, "edge"), plane.shape
    codes = jnp.zeros(plane.shape, jnp.int32)
    for row_offset, column_offset in ((1, 2), (0, 1), (1, 0), (2, 1)):
        neighbor = padded[row_offset * radius :, column_offset * radius :][:height, :width]
        codes = 3 * codes + (neighbor > 1.3 * plane) + 2 * (neighbor < 0.7 * plane)
    return codes


def _downsample_2x(x: Array) -> Array:
    return (x[..., ::2, ::2] + x[..., ::2, 1::2] + x[..., 1::2, ::2] + x[..., 1::2, 1::2]) / 4


def compute_maximal_occurrence(codes: Codes, bin_count: int) -> Int[Array, "rows bins"]:
    """Returns each code's maximum count over the 10×10 windows of each window row."""
    row_count, column_count = len(codes) // _CELL_SIZE, codes.shape[1] // _CELL_SIZE
    y, x = np.indices((row_count * _CELL_SIZE, column_count * _CELL_SIZE)) // _CELL_SIZE
    bin_indices = (x * row_count + y) * bin_count + codes[: y.shape[0], : y.shape[1]]
    cell_counts = jnp.zeros(column_count * row_count * bin_count, jnp.uint8)
    cell_counts = cell_counts.at[bin_indices.ravel()].add(1, mode="promise_in_bounds")
    cell_counts = cell_counts.reshape(column_count, row_count, bin_count)
    vertical_sums = cell_counts[:, 1:] + cell_counts[:, :-1]
    max_counts = vertical_sums[0] + vertical_sums[1]
    for column in range(1, column_count - 1):
        max_counts = jnp.maximum(max_counts, vertical_sums[column] + vertical_sums[column + 1])
    return max_counts


def normalize_histograms(histograms: list[Array]) -> Float[Array, " features"]:
    """Returns log(1 + x) of the concatenated `histograms`, L2-normalized."""
    return unit(jnp.log(1.0 + jnp.concatenate([counts.ravel() for counts in histograms])))


def compute_lomo(image: PlanarImage, retinex_image: PlanarImage) -> Float[Array, " 26960"]:
    """Returns L2-normalized LOMO, with color from `retinex_image` and texture from `image`."""
    color, gray = quantize_channels(convert_to_hsv(retinex_image)), convert_to_gray(image)
    scales = []
    for _ in range(_SCALE_COUNT):
        patterns = [compute_siltp(gray, radius) for radius in (3, 5)]
        textures = [compute_maximal_occurrence(codes, PATTERN_BINS) for codes in patterns]
        color_counts = compute_maximal_occurrence(encode_joint_color(color), COLOR_BINS)
        scales.append([color_counts, *textures])
        color, gray = _downsample_2x(color).astype(jnp.int32), _downsample_2x(gray)
    blocks = [normalize_histograms(list(histograms)) for histograms in zip(*scales, strict=True)]
    return jnp.concatenate(blocks) / math.sqrt(3)
