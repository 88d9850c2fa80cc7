"""Histograms over horizontal stripes, which eLOMO adds to LOMO."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import softmax

from gait_jax.features import lomo
from gait_jax.features.lomo import COLOR_BINS, PATTERN_BINS, Codes, PlanarImage

_STRIPE_COUNT, _GRID_SIZE, _NEAREST_NAME_COUNT = 8, 32, 3


def compute_foreground_weights(width: int) -> Float[np.ndarray, " width"]:
    """Returns a Gaussian weight per column with σ = width / 4, since the subject is centered."""
    return np.exp(-0.5 * ((np.arange(width) - (width - 1) / 2) / (width / 4)) ** 2, dtype="float32")


@functools.cache
def _build_color_name_table() -> Float[np.ndarray, "colors 16"]:
    corners = np.array(list(itertools.product((0, 255), repeat=3)))
    name_colors = np.vstack([corners, corners[1:-1] / 2, [[128] * 3, [192] * 3]])
    grid_colors = (np.indices([_GRID_SIZE] * 3).reshape(3, -1).T + 0.5) * 256 / _GRID_SIZE
    squared_distances = np.sum((grid_colors[:, None] - name_colors) ** 2, axis=-1)
    nearest = np.argsort(squared_distances, axis=1, kind="stable")[:, :_NEAREST_NAME_COUNT]
    nearest_distances = np.take_along_axis(squared_distances, nearest, axis=1)
    other_sums = nearest_distances.sum(axis=1, keepdims=True) - nearest_distances
    other_means = other_sums / (_NEAREST_NAME_COUNT - 1)
    table = np.zeros(squared_distances.shape, np.float32)
    np.put_along_axis(table, nearest, softmax(-nearest_distances / other_means, axis=1), axis=1)
    return table


def compute_color_names(image: PlanarImage) -> Float[Array, "height width 16"]:
    """Returns salient color names (Yang et al., ECCV 2014), as weights on the 3 nearest names."""
    red, green, blue = (image * _GRID_SIZE / 256).astype(jnp.int32)
    return jnp.asarray(_build_color_name_table())[(red * _GRID_SIZE + green) * _GRID_SIZE + blue]


def _count_codes(codes: Codes, bin_count: int) -> Float[Array, "stripes bins"]:
    height, width = codes.shape
    bin_indices = np.arange(height)[:, None] * _STRIPE_COUNT // height * bin_count + codes
    weights = np.tile(compute_foreground_weights(width), height)
    counts = jnp.bincount(bin_indices.ravel(), weights, length=_STRIPE_COUNT * bin_count)
    return counts.reshape(_STRIPE_COUNT, bin_count)


def compute_elomo(image: PlanarImage, retinex_image: PlanarImage) -> Float[Array, " 41384"]:
    """Returns LOMO, then HSV, RGB, SILTP and color name histograms of 8 and of 4 stripes."""
    gray, hsv = lomo.convert_to_gray(image), lomo.convert_to_hsv(retinex_image)
    patterns = [_count_codes(lomo.compute_siltp(gray, radius), PATTERN_BINS) for radius in (3, 5)]
    column_weights = compute_foreground_weights(image.shape[2])
    color_names = jnp.einsum("hwn,w->hn", compute_color_names(retinex_image), column_weights)
    colors = map(lomo.encode_joint_color, map(lomo.quantize_channels, (hsv, retinex_image / 255)))
    histograms = [
        *(_count_codes(codes, COLOR_BINS) for codes in colors),
        jnp.concatenate(patterns, axis=1),
        color_names.reshape(_STRIPE_COUNT, -1, color_names.shape[1]).sum(axis=1),
    ]
    blocks = [
        lomo.normalize_histograms([counts, counts[::2] + counts[1::2]]) for counts in histograms
    ]
    return jnp.concatenate([3**0.5 * lomo.compute_lomo(image, retinex_image), *blocks]) / 7**0.5
