"""Detects the foreground objects in a frame by background subtraction."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from gait_jax.data import silhouettes
from gait_jax.recognition.video.background import Background, GrayImage, compute_difference
from gait_jax.recognition.video.decoding import Frame, RgbImage
from gait_jax.recognition.video.shadows import remove_shadow

_MIN_HEIGHT = 40  # In pixels after downscaling. In smaller detections the legs are not resolved.
_DILATION_KERNEL = np.ones((11, 3), np.uint8)  # Bridges a collar or belt of the background color.


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)


class Detection(NamedTuple):
    """One foreground object in one frame.

    Attributes:
        center_x: The x coordinate of the centroid, which limb motion barely affects.
        is_complete: Whether `box` does not touch the image border.
        silhouette: The mask, aligned by `gait_jax.data.silhouettes`.
        thumbnail: The RGB crop of `box`, no larger than the silhouette.
    """

    time: float
    box: Box
    center_x: float
    is_complete: bool
    silhouette: GrayImage
    thumbnail: RgbImage


def _find_components(mask: GrayImage) -> Iterator[tuple[Box, GrayImage]]:
    """Yields the box and cropped mask of each sufficiently tall component of the dilated `mask`."""
    dilated = cv2.dilate(mask, _DILATION_KERNEL)
    for contour in cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        box = Box(*cv2.boundingRect(contour))
        if box.height >= _MIN_HEIGHT:
            component = np.zeros((box.height, box.width), np.uint8)
            cv2.drawContours(component, [contour], 0, 255, cv2.FILLED, offset=(-box.left, -box.top))
            yield box, component & mask[box.slices]


def _fill_chest_hole(mask: GrayImage) -> GrayImage:
    """Fills a hole at the chest's center, which must be an error. Keeps gaps under the arms."""
    chest_point = mask.shape[1] / 2, 0.33 * len(mask)
    contours, hierarchy = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = [
        contour
        for contour, parent in zip(contours, hierarchy[0, :, 3], strict=True)
        if parent >= 0 and cv2.pointPolygonTest(contour, chest_point, measureDist=False) > 0
    ]
    return cv2.drawContours(mask.copy(), holes, -1, 255, cv2.FILLED)


def _create_detection(frame: Frame, box: Box, mask: GrayImage) -> Detection | None:
    if box.height < _MIN_HEIGHT:
        return None
    aligned = silhouettes.align_masks([np.pad(_fill_chest_hole(mask), 2)]).frames
    if not len(aligned):
        return None
    height, width = frame.image.shape[:2]
    scale = silhouettes.SIZE / max(box.width, box.height)
    thumbnail_size = max(1, round(box.width * scale)), max(1, round(box.height * scale))
    return Detection(
        time=frame.time,
        box=box,
        center_x=box.left + float(np.average(np.arange(box.width), weights=mask.sum(axis=0))),
        is_complete=box.left > 0 and box.top > 0 and box.right < width and box.bottom < height,
        silhouette=aligned[0],
        thumbnail=cv2.resize(frame.image[box.slices], thumbnail_size),
    )


def detect_foreground(frame: Frame, background: Background) -> list[Detection]:
    contrast = compute_difference(frame.image, background.image)
    raw_mask = cv2.medianBlur(cv2.compare(contrast, background.tolerance, cv2.CMP_GT), 3)
    shadowless_mask = np.zeros(raw_mask.shape, np.uint8)
    for box, mask in _find_components(raw_mask):
        image, scene = frame.image[box.slices], background.image[box.slices]
        shadowless_mask[box.slices] |= remove_shadow(mask, image, scene)

    detections = []
    # Components are recomputed, because a shadow may have connected two objects.
    for dilated_box, mask in _find_components(cv2.medianBlur(shadowless_mask, 3)):
        tight_box = Box(*cv2.boundingRect(mask))
        left, top = dilated_box.left + tight_box.left, dilated_box.top + tight_box.top
        box = tight_box._replace(left=left, top=top)
        if detection := _create_detection(frame, box, mask[tight_box.slices]):
            detections.append(detection)
    return detections
