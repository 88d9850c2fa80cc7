"""Masks with simulated background subtraction errors.

Each material's gray level is its contrast with the background. The image is blurred, attenuated
where the background matches, and thresholded. This dilates regions of high contrast, and erodes or
removes those of low contrast.
"""

import cv2
import numpy as np

from gait_jax.simulation.camera import Camera, Images, render_images
from gait_jax.simulation.geometry import Limbs, Material

_LOW_CONTRAST_RATE = 0.12  # The maximum probability that a material has the background's color.
_FLOOR_PROJECTION = np.array([1, 1, 0])


def _add_shadows(limbs: Limbs, severity: float, rng: np.random.Generator) -> Limbs:
    """Adds a shadow under each shoe, sometimes elongated in a random direction."""
    soles = limbs.centers[:, limbs.materials == Material.SHOES] * _FLOOR_PROJECTION
    if rng.random() < 0.3 * severity:
        azimuth, length = rng.uniform(0, 2 * np.pi), rng.uniform(0.15, 0.7)
        soles[:, :, 1] = length * np.array([np.cos(azimuth), np.sin(azimuth), 0])
    size = 0.05 + 0.1 * severity * rng.random()
    return Limbs(
        np.concatenate([soles, limbs.centers], axis=1),
        np.concatenate([np.full((2, 2, 3), (1.3 * size, size, 0.01)), limbs.radii]),
        np.concatenate([[Material.SHADOW] * 2, limbs.materials]),
    )


def _sample_contrasts(
    threshold: float, severity: float, faults: float, rng: np.random.Generator
) -> np.ndarray:
    """Samples each material's contrast per sequence, so that errors do not leak the identity."""
    contrasts = 255 - rng.uniform(0, 50 * severity, len(Material))
    contrasts[Material.SKIN] = rng.uniform(170, 255)  # Close to many walls and floors.
    has_low_contrast = rng.random(len(Material)) < faults * _LOW_CONTRAST_RATE * severity
    contrasts[has_low_contrast] = threshold * rng.uniform(1.1, 1.9, has_low_contrast.sum())
    contrasts[Material.SHADOW] = threshold * rng.uniform(1.1, 2)
    return contrasts.clip(0, 255).astype(int)


def _attenuate_band(images: Images, rng: np.random.Generator) -> None:
    """Lowers the contrast of a horizontal band of `images`, in a random range of frames."""
    frames, height, _ = images.shape
    middle = rng.choice([0.03, 0.97, rng.random(), rng.random()])
    half_height = rng.uniform(0.02, 0.1)
    first, last = np.sort(rng.integers(-frames // 2, 3 * frames // 2, 2)).clip(0)
    rows = slice(max(int((middle - half_height) * height), 0), int((middle + half_height) * height))
    band = images[first:last, rows]
    band[:] = band * rng.uniform(0.2, 0.6)


def _attenuate_patch(images: Images, rng: np.random.Generator) -> None:
    """Lowers the contrast of a patch of clothing that moves with the walker."""
    # The patch's offset and size, as fractions of the walker's height.
    dy, dx, size_y, size_x = rng.uniform([0.2, -0.12, 0.04, 0.04], [0.5, 0.04, 0.16, 0.12])
    for image in images:
        x, y, width, height = cv2.boundingRect(image)
        top, left = y + int(dy * height), max(x + int(width / 2 + dx * height), 0)
        patch = image[top : top + int(size_y * height), left : left + int(size_x * height)]
        patch[:] = patch * rng.uniform(0.25, 0.7)


def _occlude_end(images: Images, rng: np.random.Generator) -> None:
    """Occludes the legs or one side in the first or last frames of `images`."""
    frames, height, width = images.shape
    ending = images[:: rng.choice([-1, 1])][: int(frames * rng.uniform(0.04, 0.16))]
    if rng.random() < 0.5:
        ending[:, int(height * rng.uniform(0.55, 0.9)) :] = 0
    else:
        ending[..., :: rng.choice([-1, 1])][..., : int(width * rng.uniform(0.2, 0.5))] = 0


def _sample_smooth_noise(
    shape: tuple[int, ...], noise_scale: float, depth: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns noise in [255 (1 − `depth`), 255], correlated over `noise_scale` pixels."""
    height, width = shape
    noise = rng.random((int(height / noise_scale) + 2, int(width / noise_scale) + 2), np.float32)
    return cv2.resize((255 - 255 * depth * noise * noise).astype(np.uint8), (width, height))


def render_noisy_masks(
    limbs: Limbs, camera: Camera, faults: float, rng: np.random.Generator
) -> Images:
    """Returns a sequence's masks. `faults` scales the rate of gross errors, not edge noise."""
    # Severity is usually low: frequent dilation or erosion would make girth unlearnable.
    severity = rng.beta(1, 3.5)
    threshold = 90 + severity * rng.uniform(-45, 45)
    if rng.random() < faults * (0.25 + 0.6 * severity):
        limbs = _add_shadows(limbs, severity, rng)
    images = render_images(limbs, camera, _sample_contrasts(threshold, severity, faults, rng))
    for fault in (_attenuate_band, _attenuate_patch, _occlude_end):
        if rng.random() < faults * (0.1 + 0.3 * severity):
            fault(images, rng)
    stacked = np.concatenate(images)  # One call for all frames is much faster.
    stacked = cv2.GaussianBlur(stacked, (5, 5), 0.8 + 0.8 * severity * rng.random())
    noise_scale = camera.body_height * rng.uniform(0.025, 0.06)
    depth = 0.3 + 0.55 * severity * rng.random()
    noise = _sample_smooth_noise(stacked.shape, noise_scale, depth, rng)
    stacked = cv2.multiply(stacked, noise, scale=1 / 255)
    return cv2.threshold(stacked, threshold, 255, cv2.THRESH_BINARY)[1].reshape(images.shape)
