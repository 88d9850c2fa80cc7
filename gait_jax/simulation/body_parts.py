"""Builds the body, clothes and hair around a skeleton."""

from collections.abc import Iterator
from itertools import pairwise

from gait_jax.simulation.body_shape import BodyShape
from gait_jax.simulation.clothing import Hair, Outfit, Top
from gait_jax.simulation.geometry import Ellipsoid, Limb, Material, build_sphere, interpolate_points
from gait_jax.simulation.skeleton import Skeleton

_HEM_HEIGHT = 0.015  # Of the flat ellipsoid at the end of a garment.
_MAX_JACKET_HEM = 0.14  # Below the hip joints. A longer hem moves with the legs.


def _connect_ellipsoids(material: Material, *ellipsoids: Ellipsoid) -> list[Limb]:
    return [Limb(start, end, material) for start, end in pairwise(ellipsoids)]


def _build_head(joints: Skeleton, shape: BodyShape, hair: Hair) -> Iterator[Limb]:
    skull = Ellipsoid(joints.skull, shape.head_depth, shape.head_width, shape.head_height)
    neck = build_sphere(joints.collar, shape.neck_girth).translate(0.012)
    yield Limb(neck, build_sphere(joints.skull, shape.neck_girth).translate(-0.003), Material.SKIN)
    yield Limb(skull, Ellipsoid(joints.chin, 0.045, shape.jaw_width, 0.04), Material.SKIN)

    crown = Ellipsoid(joints.skull, skull.depth, skull.width + hair.sides, 0.8 * skull.height)
    fringe = crown.translate(hair.front, 0.2 * skull.height + hair.top)
    back = crown.translate(-hair.back)
    yield Limb(fringe, back, Material.HAIR)
    if hair.loose:
        ends = Ellipsoid(back.center, 0.065, back.width, 0.04)
        yield Limb(back, ends.translate(-0.02 - 0.35 * hair.loose, -hair.loose), Material.HAIR)
    if hair.tail:
        knot = build_sphere(back.center, 0.04).translate(-skull.depth - 0.01, 0.01)
        yield Limb(knot, knot.dilate(-0.015).translate(-0.03, -hair.tail), Material.HAIR)
    if hair.brim:
        brim = Ellipsoid(fringe.center, skull.depth, skull.width, _HEM_HEIGHT)
        yield Limb(brim, brim.translate(hair.brim), Material.HAIR)


def _build_skirt(
    joints: Skeleton,
    shape: BodyShape,
    waist: Ellipsoid,
    length: float,
    ease: float,
    material: Material,
) -> list[Limb]:
    """Returns a panel that follows each leg, and the cloth between the panels."""
    hems = interpolate_points(joints.hips, joints.knees, min(length / shape.thigh, 1))
    if length > shape.thigh:
        hems = hems + (length - shape.thigh) / shape.shin * (joints.ankles - joints.knees)
    girth = shape.thigh_girth + ease
    left, right = (Ellipsoid(hem, girth + 0.015, girth, 2 * _HEM_HEIGHT) for hem in hems)
    return _connect_ellipsoids(material, waist, left, right, waist)


def _build_trunk(joints: Skeleton, shape: BodyShape, outfit: Outfit) -> Iterator[Limb]:
    top, bottom = outfit.top, outfit.bottom

    def build_section(
        level: float, ahead: float, depth: float, width: float, height: float
    ) -> Ellipsoid:
        center = interpolate_points(joints.pelvis, joints.collar, level)
        return Ellipsoid(center, depth, width, height).translate(ahead)

    seat = build_section(0.03, -shape.buttocks, shape.hip_depth, shape.hip_width, 0.11)
    chest = build_section(0.7, 0, shape.chest_depth, shape.chest_width, 0.11).dilate(top.ease)
    yoke_radii = 0.72 * shape.chest_depth, 0.85 * shape.chest_width, 0.07
    yoke = build_section(0.87, -shape.back_curvature, *yoke_radii).dilate(top.ease)
    # Loose cloth bridges the small of the back and the waist.
    slack_depth = top.drape * max((chest.depth + seat.depth) / 2 - shape.waist_depth - top.ease, 0)
    slack_width = top.drape * max((chest.width + seat.width) / 2 - shape.waist_width - top.ease, 0)
    waist_radii = shape.waist_depth + slack_depth, shape.waist_width + slack_width, 0.08
    waist = build_section(shape.waist_height, shape.belly * (1 - top.drape / 2), *waist_radii)
    yield Limb(seat.dilate(bottom.thigh / 2), waist, Material.BOTTOM)
    if bottom.skirt:
        yield from _build_skirt(joints, shape, seat, bottom.skirt, bottom.flare, Material.BOTTOM)

    ease = max(top.ease + top.flare, 0)
    level = -min(top.hem, _MAX_JACKET_HEM) / shape.trunk
    hem_radii = seat.depth + ease, seat.width + ease, _HEM_HEIGHT
    hem = build_section(level, -shape.buttocks / 2, *hem_radii)
    yield from _connect_ellipsoids(Material.TOP, yoke, chest, waist.dilate(top.ease), hem)
    if top.hem > _MAX_JACKET_HEM:
        yield from _build_skirt(joints, shape, hem, top.hem, ease, Material.TOP)
    if shape.bust > 0:
        bust = build_section(0.64, shape.bust + 0.4 * chest.depth, 0.6 * chest.depth, 0.125, 0.065)
        yield Limb(bust, yoke, Material.TOP)


def _build_neckwear(joints: Skeleton, shape: BodyShape, top: Top) -> Iterator[Limb]:
    if top.collar:
        girth = shape.neck_girth + top.collar
        base = Ellipsoid(joints.collar, girth + 0.01, girth + 0.01, 0.03)
        rim_center = interpolate_points(joints.collar, joints.skull, 0.3)
        rim = Ellipsoid(rim_center, girth, girth, _HEM_HEIGHT)
        yield Limb(base, rim.translate(-0.01), Material.TOP)
    if top.hood:
        hood = Ellipsoid(joints.collar, top.hood, 0.11, top.hood).translate(-0.08, 0.01)
        yield Limb(hood, hood.dilate(-0.02).translate(-0.05, -0.13), Material.TOP)


def _build_arm(joints: Skeleton, shape: BodyShape, top: Top, side: int) -> Iterator[Limb]:
    elbow, wrist = joints.elbows[side], joints.wrists[side]
    yield from _connect_ellipsoids(
        Material.TOP,
        build_sphere(joints.collar, 0.05 + top.ease / 2).translate(-0.015, -0.015),
        build_sphere(joints.shoulders[side], shape.arm_girth + 0.004 + top.sleeve),
        build_sphere(elbow, 0.86 * shape.arm_girth + top.sleeve),
        build_sphere(wrist, 0.58 * shape.arm_girth + 0.7 * top.sleeve),
    )
    fingers = Ellipsoid(interpolate_points(elbow, wrist, 1.35), 0.034, 0.022, 0.035)
    yield Limb(build_sphere(wrist, 0.027), fingers, Material.SKIN)


def _build_leg(joints: Skeleton, shape: BodyShape, outfit: Outfit, side: int) -> Iterator[Limb]:
    bottom, shoes = outfit.bottom, outfit.shoes
    knee = build_sphere(joints.knees[side], shape.knee_girth + bottom.knee)
    cuff = 0.62 * shape.calf_girth + bottom.cuff
    calf = max(shape.calf_girth + 0.003, 0.65 * knee.depth + 0.35 * cuff)
    calf_center = interpolate_points(knee.center, joints.ankles[side], 0.35)
    ellipsoids = (
        build_sphere(joints.hips[side], shape.thigh_girth + bottom.thigh),
        knee,
        build_sphere(calf_center, calf).translate(-0.012),
        Ellipsoid(joints.ankles[side], cuff, cuff, 0.04),
    )
    flattened = (part._replace(width=shape.leg_flatness * part.width) for part in ellipsoids)
    yield from _connect_ellipsoids(Material.BOTTOM, *flattened)
    heel = Ellipsoid(joints.heels[side], shoes.girth, shoes.girth, shoes.girth + 0.012)
    toe = Ellipsoid(joints.toes[side], 0.05, shoes.girth + 0.005, 0.65 * shoes.girth)
    yield Limb(heel.translate(up=0.02), toe.translate(-shoes.heel / 2, -shoes.heel), Material.SHOES)


def build_body_limbs(joints: Skeleton, shape: BodyShape, outfit: Outfit) -> list[Limb]:
    limbs = [*_build_head(joints, shape, outfit.hair), *_build_trunk(joints, shape, outfit)]
    limbs += _build_neckwear(joints, shape, outfit.top)
    for side in (0, 1):
        limbs += _build_arm(joints, shape, outfit.top, side)
        limbs += _build_leg(joints, shape, outfit, side)
    return limbs
