"""A pinhole camera that rasterizes limbs."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from gait_jax.simulation.geometry import Limbs, Material

Images = UInt8[np.ndarray, "frames height width"]

_LOOK_AT = np.array([0, 0, 0.9])
_MARGIN = 4  # Pixels, so that a blur stays within its frame.
_OVERDRAW = 0.75  # Just under half a pixel, times a walker's height in meters.
_SUBPIXEL_BITS = 4
_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False, dtype=np.float32)
_CIRCLE = np.stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)])


class Camera(NamedTuple):
    """A camera's pose relative to the path's midpoint. Angles are in degrees.

    Attributes:
        view: As in CASIA-B: at 0 the walker approaches, and at 90 moves to the image's left.
        elevation: The downward pitch.
        pan: The yaw away from the walker.
        body_height: The walker's maximum height over the frames, in pixels.
    """

    view: float
    elevation: float = 8.0
    distance: float = 6.0
    pan: float = 0.0
    roll: float = 0.0
    body_height: float = 128.0


def _compute_direction(azimuth: float, elevation: float) -> np.ndarray:
    return np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)


def _compute_extrinsics(camera: Camera) -> tuple[Float[np.ndarray, " 3"], Float[np.ndarray, "3 3"]]:
    """Returns the position of `camera`, and its right, down and forward axes."""
    view, elevation, pan, roll = np.radians(
        [camera.view, camera.elevation, camera.pan, camera.roll]
    )
    right = _compute_direction(view + pan + np.pi / 2, 0)
    down = -_compute_direction(view + pan, elevation + np.pi / 2)
    cos, sin = np.cos(roll), np.sin(roll)
    forward = -_compute_direction(view + pan, elevation)
    axes = [cos * right + sin * down, cos * down - sin * right, forward]
    return _LOOK_AT + camera.distance * _compute_direction(view, elevation), np.array(axes)


def _project_outlines(limbs: Limbs, camera: Camera) -> Float[np.ndarray, "2 frames limbs points"]:
    """Returns x and y of points on the outlines of each limb's ellipsoids, at focal length 1."""
    position, axes = _compute_extrinsics(camera)
    right, down, depth = np.moveaxis((limbs.centers - position) @ axes.T, -1, 0)
    x, y = right / depth, down / depth
    # An ellipsoid's outline is the ellipse whose covariance is the projection of the ellipsoid's.
    (rr, rd, ra), (_, dd, da), (_, _, aa) = np.einsum("ik,jk,lbk->ijlb", axes, axes, limbs.radii**2)
    x_radius = np.sqrt(rr - 2 * x * ra + x * x * aa)
    skew = (rd - x * da - y * ra + x * y * aa) / x_radius
    y_radius = np.sqrt(np.maximum(dd - 2 * y * da + y * y * aa - skew**2, 0))
    ellipses = np.array([[right, x_radius, 0 * x_radius], [down, skew, y_radius]]) / depth
    factors = np.moveaxis(ellipses, 1, -1).astype(np.float32, order="C")
    points = factors.reshape(-1, 3) @ np.vstack([np.ones_like(_CIRCLE_ANGLES), _CIRCLE])
    return points.reshape(2, *depth.shape[:2], -1)


def render_images(limbs: Limbs, camera: Camera, gray_levels: np.ndarray | None = None) -> Images:
    """Renders frames that track the walker. `gray_levels` has a gray level per `Material`."""
    # OpenCV fills every pixel that an edge touches, which would dilate small walkers.
    radii = np.maximum(limbs.radii - _OVERDRAW / camera.body_height, 0.005)
    points = _project_outlines(limbs._replace(radii=radii), camera)
    points -= points.min(axis=(2, 3), keepdims=True)
    points *= camera.body_height / points[1].max()
    # A different subpixel offset per frame keeps aliasing out of the mean frame.
    points += _MARGIN + (0.618 * np.arange(points.shape[1], dtype=np.float32) % 1)[:, None, None]
    width, height = points.max(axis=(1, 2, 3)).astype(int) + _MARGIN + 1
    corners = np.stack(list((points * 2**_SUBPIXEL_BITS).astype(np.int32)), axis=-1)

    material_levels = np.full(len(Material), 255) if gray_levels is None else gray_levels
    limb_levels = material_levels[limbs.materials].tolist()
    images = np.zeros((len(corners), height, width), np.uint8)
    for image, frame in zip(images, corners, strict=True):
        for limb, gray in zip(frame, limb_levels, strict=True):
            cv2.fillConvexPoly(image, cv2.convexHull(limb), gray, cv2.LINE_8, _SUBPIXEL_BITS)
    return images


def crop_masks(masks: Images) -> list[np.ndarray]:
    """Returns the nonempty `masks`, each cropped to its bounding box."""
    boxes = map(cv2.boundingRect, masks)
    return [m[y : y + h, x : x + w] for m, (x, y, w, h) in zip(masks, boxes, strict=True) if h]


def render_masks(limbs: Limbs, view: float) -> list[np.ndarray]:
    """Returns noise-free masks at `view`, cropped to their bounding boxes."""
    return crop_masks(render_images(limbs, Camera(view)))
