"""Validates a sequence's masks, and converts their values to one range."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from gait_jax.data import gray_levels, limits
from gait_jax.errors import UserError

Masks = Sequence[np.ndarray] | np.ndarray
GEI_STACK_MESSAGE = "it contains GEIs, which are one sequence each; pass them separately"
_MIN_REFUSED_SCORE = 1.2  # Stricter than elsewhere, since the caller declares a sequence.


def drop_channel_axis(pixels: np.ndarray) -> np.ndarray:
    """Drops the last axis of `pixels` if its channels are equal, as in OpenCV's gray images."""
    is_gray = pixels.ndim > 2 and pixels.shape[-1] in (1, 3) and (pixels == pixels[..., :1]).all()
    return pixels[..., 0] if is_gray else pixels


def is_time_last(array: np.ndarray) -> bool:
    """Returns whether `array` is (H, W, T). The body's area is nearly constant only over time."""
    strides = np.array(array.shape) // (24, 96, 24) + 1
    sample = array[:: strides[0], :: strides[1], :: strides[2]].astype(np.float32)
    difference = np.abs(sample - sample[0, 0, 0])
    areas = np.count_nonzero(difference > difference.max() / 64, axis=1)
    nonzero_indices = np.ix_(areas.any(axis=1), areas.any(axis=0))
    areas = areas[nonzero_indices]
    if min(areas.shape) < 2 or np.mean(areas > 0) < 0.6:
        return False
    first_variation, last_variation = (
        totals.std() / totals.mean() for totals in (areas.sum(1), areas.sum(0))
    )
    return bool(first_variation > 0.15 and last_variation < 0.8 * first_variation)


def validate_masks(frames: Masks) -> list[np.ndarray]:
    masks = []
    limits.require_sequence_size(frame_count := len(frames) if getattr(frames, "ndim", 1) else 0)
    for frame in frames if frame_count else ():
        mask = drop_channel_axis(np.asarray(frame))
        if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "buif":
            raise UserError(
                f"a frame is {mask.dtype} {mask.shape}, but a gait model takes masks or a GEI: "
                "numbers of shape (height, width), with no color channels"
            )
        limits.require_image_size(*mask.shape)
        limits.require_sequence_size(frame_count, mask.size)
        if mask.dtype.kind == "f" and not np.isfinite(mask).all():
            raise UserError("it contains NaN or infinity")
        masks.append(mask)
    if not masks:
        raise UserError("it must contain at least one mask")
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and is_time_last(frames):
        raise UserError(
            f"its shape {frames.shape} appears to be (height, width, frames), but must be "
            "(frames, height, width). Use numpy.moveaxis(array, -1, 0)"
        )
    return masks


def find_geis(masks: Sequence[np.ndarray], gray_counts: np.ndarray) -> list[int]:
    """Returns the indices of the GEIs in `masks`. Raises UserError if most are GEIs."""
    if len(masks) == 1 or not gray_counts.any():
        return []
    if gray_levels.are_geis(masks, _MIN_REFUSED_SCORE):
        raise UserError(GEI_STACK_MESSAGE)
    ((shape, shape_count),) = Counter(mask.shape for mask in masks).most_common(1)
    typical_count = np.median(gray_counts)
    is_outlier = (gray_counts > 1.4 * typical_count).tolist()
    candidates = [
        index
        for index, mask in enumerate(masks)
        if (is_outlier[index] or mask.shape != shape) and gray_levels.is_gei(mask, 1)
    ]
    if not candidates or not typical_count:
        return candidates
    if shape_count < len(masks) / 2:  # Tight crops have no mean frame.
        return []
    # Soft frames can score as high, but only the sequence's GEI is close to the mean frame.
    sample = gray_levels.sample_evenly([mask for mask in masks if mask.shape == shape], 64)
    frames = np.array([gray_levels.convert_to_white_on_black(mask) for mask in sample])
    mean = frames.mean(axis=0)
    max_distance = 0.5 * np.median([np.linalg.norm(frame - mean) for frame in frames])
    return [
        index
        for index in candidates
        if masks[index].shape != shape
        or np.linalg.norm(gray_levels.convert_to_white_on_black(masks[index]) - mean) < max_distance
    ]


def normalize_values(
    masks: Sequence[np.ndarray], gray_counts: np.ndarray
) -> tuple[Sequence[np.ndarray], bool]:
    """Returns `masks` and whether they are soft. Other masks are converted to 0 and 255."""
    gray_masks = [mask for mask, count in zip(masks, gray_counts, strict=True) if count]
    sample = gray_levels.sample_evenly(gray_masks, 3)
    are_labels = sum(map(gray_levels.is_label_map, sample)) > len(sample) / 2
    if gray_masks and not are_labels:
        return masks, True
    return [
        gray_levels.binarize_labels(mask) if count else _binarize_two_levels(mask)
        for mask, count in zip(masks, gray_counts, strict=True)
    ], False


def _binarize_two_levels(mask: np.ndarray) -> np.ndarray:
    low = mask.min()
    if mask.dtype == np.uint8 and (low, mask.max()) == (0, 255):
        return mask
    return (mask > low) * np.uint8(255)


def reject_photographs(masks: Sequence[np.ndarray], peak: float) -> None:
    """Raises UserError unless the gray levels of `masks` are confined to the body's contour."""
    sample = [
        gray_levels.scale_to_uint8(mask, peak)
        for mask in gray_levels.sample_evenly(masks, 5)
        if mask.max() - float(mask.min()) > peak / 4 or mask.min() > 0.15 * peak
    ]
    if sum(map(_is_photograph, sample)) > len(sample) / 2:
        raise UserError(
            "it has gray regions, like a photograph; a silhouette is white on black, and a label "
            "map needs a lossless format such as PNG"
        )


def _is_photograph(image: np.ndarray) -> bool:
    pixels = image[:: len(image) // 256 + 1, :: len(image) // 256 + 1]
    black_count, white_count = np.count_nonzero(pixels <= 38), np.count_nonzero(pixels >= 217)
    gray_count = pixels.size - black_count - white_count
    if gray_levels.get_side_level(pixels) > 127 and white_count > black_count:
        # A mask's levels are 0 and the peak value, unlike those of dark clothes and a wall.
        body = pixels[pixels < 128]
        if np.median(pixels[pixels >= 128]) < 245 or (body.size and np.percentile(body, 5) > 12):
            return True
    has_uniform_background = np.mean(pixels[:, [0, -1]] % 255 <= 2) > 0.5
    if gray_count > 0.35 * pixels.size or gray_count > 1.5 * min(black_count, white_count):
        return not has_uniform_background or gray_levels.compute_gei_score(image) > 1
    return False
