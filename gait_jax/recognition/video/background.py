"""Estimates each frame's background from the preceding and following seconds."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from gait_jax.recognition.video.decoding import Frame, RgbImage

GrayImage = UInt8[np.ndarray, "height width"]

# In frames, at 24 to 30 fps.
_LOOKAHEAD = 150
_UPDATE_INTERVAL = 60
_SAMPLE_INTERVAL = 6
_MAX_BUFFERED_SAMPLES = 45  # The window is about symmetric in time.
_MAX_MEDIAN_SAMPLES = 15

_MIN_CONTRAST = 0.24  # Of the background's mean brightness, to support dim videos.
_MIN_THRESHOLD_RANGE = (10, 28)  # In gray levels, like the next two constants.
_MAX_THRESHOLD = 60
_SATURATION_LEVEL = 245
_NOISE_MARGIN = 5  # Times the lower quartile of a pixel's difference from the background.
_MIN_CONTOUR_LENGTH = 20  # In pixels. Shorter contours are noise.


class Background(NamedTuple):
    """`tolerance` is each pixel's threshold for variation from noise, foliage or flicker."""

    image: RgbImage
    tolerance: GrayImage


def compute_difference(first: RgbImage, second: RgbImage) -> GrayImage:
    """Returns the per-pixel maximum over channels of the absolute difference."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(red, green), blue)


def _estimate_gains(source: RgbImage, target: RgbImage) -> np.ndarray:
    """Returns the per-channel median of `target` / `source`, which is robust to foreground."""
    stride = max(source.shape) // 40 + 1
    before, after = (image[::stride, ::stride].reshape(-1, 3) for image in (source, target))
    in_range = (np.minimum(before, after) > 10) & (np.maximum(before, after) < _SATURATION_LEVEL)
    is_valid = in_range.all(1)
    ratios = after[is_valid] / before[is_valid]
    return np.median(ratios, axis=0) if len(ratios) else np.ones(3)


def _match_exposure(source: RgbImage, target: RgbImage) -> RgbImage:
    """Returns `source` with the exposure and white balance of `target`."""
    gains = _estimate_gains(source, target)
    scaled = cv2.transform(source, np.diag(gains))
    if gains.min() < 0.98:
        # Saturated pixels were clipped, so they need not darken with the rest.
        np.copyto(scaled, cv2.max(scaled, target), where=source >= _SATURATION_LEVEL)
    return scaled


def _compute_quantile(images: Sequence[np.ndarray], quantile: float) -> np.ndarray:
    """Returns the per-pixel `quantile` of `images` by insertion sort, faster than `np.quantile`."""
    lowest: list[np.ndarray] = []
    for image in images:
        for rank, other in enumerate(lowest):
            lowest[rank], image = cv2.min(other, image), cv2.max(other, image)
        if len(lowest) <= quantile * len(images):
            lowest.append(image)
    return lowest[-1]


def _find_changed_contours(
    scene: RgbImage, sample: RgbImage, min_threshold: int
) -> Iterator[np.ndarray]:
    """Yields the contours where `sample` differs from `scene`.

    Darker and brighter regions are separate, to distinguish a person from their former position.
    """
    is_changed = compute_difference(sample, scene) > min_threshold
    if np.count_nonzero(is_changed) > is_changed.size / 2:  # A fade, a flash or an occluded lens.
        return
    is_darker = cv2.cvtColor(sample, cv2.COLOR_RGB2GRAY) < cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY)
    for region_mask in (is_changed & is_darker, is_changed & ~is_darker):
        smooth = cv2.medianBlur(region_mask.view(np.uint8), 3)
        for contour in cv2.findContours(smooth, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
            if len(contour) > _MIN_CONTOUR_LENGTH:
                yield contour.reshape(-1, 2)


def _compute_edge_strength(image: RgbImage, contour: np.ndarray) -> float:
    """Returns the mean contrast of `image` across `contour`, an array of (x, y)."""
    offsets = np.array([[2, 0], [0, 2]])[:, None]
    max_coordinates = np.array(image.shape[1::-1]) - 1
    ahead, behind = np.minimum(contour + offsets, max_coordinates), np.maximum(contour - offsets, 0)
    (ahead_x, ahead_y), (behind_x, behind_y) = np.moveaxis(ahead, -1, 0), np.moveaxis(behind, -1, 0)
    contrasts = cv2.absdiff(image[ahead_y, ahead_x], image[behind_y, behind_x])
    return float(contrasts.max(axis=(0, 2)).mean())


def _remove_stationary_foreground(
    scene: RgbImage, samples: Sequence[RgbImage], min_threshold: int
) -> RgbImage:
    """Removes from `scene` the people who were stationary long enough to enter the median.

    Where a sample and the median differ, the person is in the image with edges along the contour.
    """
    scene = scene.copy()
    for sample in samples:
        artifacts = [
            contour
            for contour in _find_changed_contours(scene, sample, min_threshold)
            if _compute_edge_strength(scene, contour)
            > 1.3 * _compute_edge_strength(sample, contour)
        ]
        if artifacts:
            artifact_mask = np.zeros(scene.shape[:2], np.uint8)
            cv2.drawContours(artifact_mask, artifacts, -1, 1, cv2.FILLED)
            cv2.copyTo(sample, cv2.dilate(artifact_mask, np.ones((5, 5), np.uint8)), scene)
    return scene


def _compute_mean_brightness(image: RgbImage) -> float:
    return float(image[::8, ::8].mean())


def _estimate_background(images: Sequence[RgbImage]) -> Background:
    indices = np.unique(np.linspace(0, len(images) - 1, _MAX_MEDIAN_SAMPLES).round().astype(int))
    selected = [images[index] for index in indices]
    reference = sorted(selected, key=_compute_mean_brightness)[len(selected) // 2]
    samples = [_match_exposure(image, reference) for image in selected]
    median = _compute_quantile(samples, 0.5)
    min_contrast = _MIN_CONTRAST * _compute_mean_brightness(median)
    min_threshold = int(np.clip(min_contrast, *_MIN_THRESHOLD_RANGE))
    scene = _remove_stationary_foreground(median, samples, min_threshold)
    # A low quantile, because an approaching person occludes the same pixels in many samples.
    differences = [compute_difference(sample, scene) for sample in samples]
    noise = cv2.blur(_compute_quantile(differences, 0.25), (5, 5))
    tolerance = cv2.convertScaleAbs(noise, alpha=_NOISE_MARGIN).clip(min_threshold, _MAX_THRESHOLD)
    return Background(scene, tolerance)


def estimate_backgrounds(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Background]]:
    """Yields each of `frames` with its exposure-matched background. Buffers a few seconds."""
    pending: deque[Frame] = deque()
    samples: deque[RgbImage] = deque(maxlen=_MAX_BUFFERED_SAMPLES)

    def flush_frames(frame_count: int) -> Iterator[tuple[Frame, Background]]:
        scene, tolerance = _estimate_background(samples)
        for _ in range(frame_count):
            frame = pending.popleft()
            yield frame, Background(_match_exposure(scene, frame.image), tolerance)

    for index, frame in enumerate(frames):
        if len(pending) == _LOOKAHEAD:
            yield from flush_frames(_UPDATE_INTERVAL)
        pending.append(frame)
        if index % _SAMPLE_INTERVAL == 0:
            samples.append(frame.image)
    if pending:
        yield from flush_frames(len(pending))
