"""Bags, and their effect on the gait."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from gait_jax.simulation.body_shape import BodyShape
from gait_jax.simulation.gait import LOADED, STRAP, Gait, Hands
from gait_jax.simulation.geometry import Ellipsoid, Limb, Material, build_sphere, interpolate_points
from gait_jax.simulation.skeleton import Skeleton

_KINDS = ("backpack", "satchel", "satchel", "handbag")


class Bag(NamedTuple):
    """`length`, `thickness` and `height` are radii. `side` is 0 for left, and 1 for right."""

    kind: Literal["backpack", "satchel", "handbag"]
    side: int
    length: float
    thickness: float
    height: float
    drop: float  # From 0, the highest position, to 1, the lowest.
    azimuth: float  # A satchel's angle around the hips, from the side towards the back.
    is_held: bool  # Whether a hand is on the strap.


def sample_bag(rng: np.random.Generator) -> Bag:
    length, thickness, height = rng.uniform(0.7, 1.25) * rng.uniform(0.8, 1.2, 3)
    return Bag(
        rng.choice(_KINDS),
        int(rng.integers(2)),
        0.16 * length,
        0.06 * thickness,
        0.14 * height,
        drop=rng.random(),
        azimuth=rng.normal(0.3, 0.6),
        is_held=rng.random() < 0.25,
    )


def adjust_gait_for_bag(gait: Gait, hands: Hands, bag: Bag) -> tuple[Gait, Hands]:
    """Returns `gait` leaning away from `bag`, and `hands` with the carrying arm's pose."""
    if bag.kind == "backpack":
        gait = replace(gait, lean=gait.lean + 0.3 * bag.thickness)
    else:
        away = (-1, 1)[bag.side]
        tilt, arm_asymmetry = gait.tilt + 0.01 * away, gait.arm_asymmetry + away / 5
        gait = replace(gait, tilt=tilt, arm_asymmetry=arm_asymmetry)
    arm = LOADED if bag.kind == "handbag" else STRAP if bag.is_held else hands[bag.side]
    return gait, (hands[0], arm) if bag.side else (arm, hands[1])


def _build_backpack(bag: Bag, joints: Skeleton, shape: BodyShape) -> list[Limb]:
    depth = 1.4 * bag.thickness
    back = interpolate_points(joints.pelvis, joints.collar, 0.8 - 0.2 * bag.drop)
    top = Ellipsoid(back, 0.8 * depth, 0.8 * bag.length, 0.08)
    top = top.translate(-shape.chest_depth - depth / 2)
    base = Ellipsoid(top.center, depth, bag.length, 0.06).translate(-depth / 2, -2 * bag.height)
    return [Limb(top, base, Material.BAG)]


def _build_box(top: np.ndarray, bag: Bag, azimuth: float) -> Limb:
    depth = np.hypot(bag.length * np.cos(azimuth), bag.thickness * np.sin(azimuth))
    width = np.hypot(bag.length * np.sin(azimuth), bag.thickness * np.cos(azimuth))
    rim = Ellipsoid(top, depth, width, 0.03)
    return Limb(rim, rim.translate(up=0.06 - 2 * bag.height), Material.BAG)


def build_bag_limbs(bag: Bag, joints: Skeleton, shape: BodyShape) -> list[Limb]:
    if bag.kind == "backpack":
        return _build_backpack(bag, joints, shape)
    outwards = (1, -1)[bag.side]
    if bag.kind == "handbag":
        grip = joints.wrists[bag.side]
        box = _build_box(grip + np.array([0, 0.03 * outwards, -0.12 - 0.1 * bag.drop]), bag, 0)
    else:
        grip = joints.shoulders[bag.side]
        behind = (shape.hip_depth + bag.thickness) * np.sin(bag.azimuth)
        aside = (shape.hip_width + bag.thickness) * np.cos(bag.azimuth)
        top = joints.pelvis + np.array([-behind, outwards * aside, 0.3 - 0.3 * bag.drop])
        box = _build_box(top, bag, bag.azimuth)
    strap = Limb(build_sphere(grip, 0.012), build_sphere(box.start.center, 0.025), Material.BAG)
    return [box, strap]
