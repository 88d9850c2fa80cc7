"""Removes cast shadows from a foreground mask."""

import cv2
import numpy as np

from gait_jax.recognition.video.background import GrayImage, compute_difference
from gait_jax.recognition.video.decoding import RgbImage

_MIN_RATIO = 0.4  # The minimum ratio of shadowed to unshadowed brightness.
_MAX_COLOR_ERROR = 10  # In gray levels, between a shadow and the dimmed background.
_MIN_GRADIENT = 0.001  # Of log brightness, per pixel. Smaller gradients may be noise.
_GROUND_FRACTION = 0.4  # The bottom fraction of a mask in which ground shadows occur.
_MAX_THICKNESS = 0.1  # Of a ground shadow, as a fraction of the mask's height. Legs are taller.


def _compute_brightness(image: RgbImage) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) + 1


def _match_shadow_color(image: RgbImage, background: RgbImage) -> np.ndarray:
    """Flags pixels where `image` is a dimmed `background`. Gray clothes on gray also match."""
    ratio = _compute_brightness(image) / _compute_brightness(background)
    dimmed = cv2.multiply(background, cv2.merge([ratio] * 3), dtype=cv2.CV_8U)
    has_same_color = compute_difference(image, dimmed) < _MAX_COLOR_ERROR
    return has_same_color & (ratio > _MIN_RATIO) & (ratio < 1)


def _compute_gradients(image: RgbImage) -> np.ndarray:
    """Returns the gradient of log brightness as complex numbers. It is invariant to dimming."""
    smooth = np.log(cv2.GaussianBlur(_compute_brightness(image), (3, 3), 0))
    return (cv2.Sobel(smooth, -1, 1, 0) + 1j * cv2.Sobel(smooth, -1, 0, 1)) / 8


def _match_background_texture(mask: GrayImage, image: RgbImage, background: RgbImage) -> np.ndarray:
    """Flags the regions of `mask` in which most gradients of `image` match `background`."""
    actual, expected = _compute_gradients(image), _compute_gradients(background)
    is_similar = np.abs(actual - expected) < 0.7 * np.abs(expected) - _MIN_GRADIENT
    regions = cv2.medianBlur(mask * is_similar, 5)
    return cv2.dilate(regions, np.ones((9, 9), np.uint8)) > 0  # Shadow edges mask the texture.


def _match_shadow_shape(mask: GrayImage) -> np.ndarray:
    """Flags the vertically thin regions at the bottom of `mask`, the shape of a ground shadow."""
    kernel = np.ones((round(_MAX_THICKNESS * len(mask)) | 1, 1), np.uint8)
    is_thin = cv2.morphologyEx(mask, cv2.MORPH_OPEN, kernel, borderValue=0) == 0
    is_thin[: round((1 - _GROUND_FRACTION) * len(mask))] = False
    return is_thin


def remove_shadow(mask: GrayImage, image: RgbImage, background: RgbImage) -> GrayImage:
    """Clears the pixels of `mask` that have a shadow's color, and its texture or its shape.

    `mask`, `image` and `background` are cropped to one connected component.
    """
    has_shadow_color = _match_shadow_color(image, background)
    mask = mask * ~(has_shadow_color & _match_background_texture(mask, image, background))
    return mask * ~(has_shadow_color & _match_shadow_shape(mask))
