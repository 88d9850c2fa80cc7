"""Renders one sequence: clean, as in a studio, or with the defects of a real camera."""

import numpy as np

from gait_jax.data import silhouettes
from gait_jax.simulation import body, camera, segmentation
from gait_jax.simulation.settings import WalkerSettings

_STRIDE_LENGTH = 1.35  # Meters per gait cycle.
_MIN_MASK_HEIGHT = 12  # Pixels. Shorter masks are fragments, which alignment would enlarge.
_FRAME_RATES = (5, 10, 15, 25, 25, 25, 30, 30, 30, 60)


def _align_masks(masks: list[np.ndarray]) -> silhouettes.Frames:
    return np.stack([silhouettes.normalize_silhouette(mask) for mask in masks])


def render_studio_sequence(
    person: body.Person,
    view: float,
    condition: str,
    settings: WalkerSettings,
    rng: np.random.Generator,
) -> silhouettes.Frames:
    """Renders one noise-free gait cycle in place. `condition` is nm, bg or cl."""
    phases = 2 * np.pi * (rng.random() + np.arange(settings.frames) / settings.frames)
    limbs = body.animate_person(person, phases, rng, bag=condition == "bg", coat=condition == "cl")
    return _align_masks(camera.render_masks(limbs, view + rng.normal(0, 2)))


def sample_frame_times(max_frames: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a clip's frame times, in gait cycles from its midpoint.

    A clip longer than `max_frames` is subsampled uniformly in phase, which approximately preserves
    its mean frame.
    """
    cycles = rng.triangular(0.7, 3, 3.8)
    per_cycle = rng.choice(_FRAME_RATES) * rng.normal(1.08, 0.08)
    times = np.arange(-cycles / 2, cycles / 2, 1 / per_cycle)
    if len(times) <= max_frames:
        return times
    ranks = (np.arange(max_frames) + 0.5) * len(times) / max_frames
    return times[np.sort(np.argsort(times % 1)[ranks.astype(int)])]


def sample_camera(view: float, path_length: float, rng: np.random.Generator) -> camera.Camera:
    """Samples a camera, usually at low elevation, outside a path of `path_length` meters."""
    elevation = rng.uniform(15, 45) if rng.random() < 0.08 else rng.triangular(-3, 5, 18)
    body_height = rng.uniform(40, 80) if rng.random() < 0.1 else rng.uniform(80, 128)
    distance = path_length / 2 + 2.5 * 5 ** rng.random()
    return camera.Camera(
        view, elevation, distance, rng.normal(0, 4), rng.normal(0, 1.5), body_height
    )


def render_noisy_sequence(
    person: body.Person,
    view: float,
    condition: str,
    settings: WalkerSettings,
    rng: np.random.Generator,
) -> silhouettes.Frames:
    """Renders a sequence with a random camera and segmentation errors."""
    coat = condition == "cl" and rng.random() < 0.6
    if condition == "cl" and not coat:
        person = body.resample_appearance(person, rng)
    if rng.random() < 0.06:
        person = body.sample_hand_pose(person, rng)
    bag = condition == "bg" or (condition == "cl" and rng.random() < 0.15)
    times = sample_frame_times(settings.frames, rng)
    limbs = body.animate_person(person, 2 * np.pi * (rng.random() + times), rng, bag=bag, coat=coat)
    limbs.centers[..., 0] += _STRIDE_LENGTH * times[:, None, None]
    viewpoint = sample_camera(view, 2 * _STRIDE_LENGTH * abs(times).max(), rng)
    noisy_masks = segmentation.render_noisy_masks(limbs, viewpoint, settings.faults, rng)
    masks = [mask for mask in camera.crop_masks(noisy_masks) if len(mask) >= _MIN_MASK_HEIGHT]
    # Segmentation can erase every mask, but a sequence needs at least one frame.
    return _align_masks(masks or camera.crop_masks(camera.render_images(limbs, viewpoint)))
