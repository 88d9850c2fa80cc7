"""The geometric primitive of all body parts: the convex hull of two axis-aligned ellipsoids."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class Material(IntEnum):
    """A surface with a separate color. Later materials are drawn over earlier ones."""

    SHADOW = 0
    SHOES = 1
    BOTTOM = 2
    SKIN = 3
    HAIR = 4
    TOP = 5
    BAG = 6


class Ellipsoid(NamedTuple):
    """An ellipsoid, and its radii along x, y and z."""

    center: Float[np.ndarray, "frames 3"]
    depth: float
    width: float
    height: float

    def translate(self, ahead: float = 0.0, up: float = 0.0) -> "Ellipsoid":
        return Ellipsoid(self.center + np.array([ahead, 0, up]), *self[1:])

    def dilate(self, margin: float) -> "Ellipsoid":
        return Ellipsoid(self.center, *(radius + margin for radius in self[1:]))


class Limb(NamedTuple):
    start: Ellipsoid
    end: Ellipsoid
    material: Material


class Limbs(NamedTuple):
    """All limbs as arrays, in drawing order."""

    centers: Float[np.ndarray, "frames limbs 2 3"]
    radii: Float[np.ndarray, "limbs 2 3"]
    materials: Int[np.ndarray, " limbs"]


def build_sphere(center: np.ndarray, radius: float) -> Ellipsoid:
    return Ellipsoid(center, radius, radius, radius)


def interpolate_points(start: np.ndarray, end: np.ndarray, fraction: float) -> np.ndarray:
    return start + fraction * (end - start)


def stack_limbs(limbs: Sequence[Limb]) -> Limbs:
    limbs = sorted(limbs, key=lambda limb: limb.material)
    centers = np.array([(limb.start.center, limb.end.center) for limb in limbs])
    radii = np.array([(limb.start[1:], limb.end[1:]) for limb in limbs])
    return Limbs(np.moveaxis(centers, 2, 0), radii, np.array([limb.material for limb in limbs]))
