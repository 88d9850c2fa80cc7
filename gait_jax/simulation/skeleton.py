"""Joint positions in each frame, for a person who walks in place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gait_jax.simulation.body_shape import BodyShape
from gait_jax.simulation.gait import (
    SIDES,
    Gait,
    Hands,
    compute_arm_angles,
    compute_leg_angles,
    compute_leg_phases,
)

Joint = Float[np.ndarray, "frames 3"]
Pair = Float[np.ndarray, "2 frames 3"]  # Left, then right.

_SOLE_HEIGHT = 0.03  # Of the heel and toe joints above the floor, in stance.


class Skeleton(NamedTuple):
    pelvis: Joint
    collar: Joint
    skull: Joint
    chin: Joint
    hips: Pair
    knees: Pair
    ankles: Pair
    heels: Pair
    toes: Pair
    shoulders: Pair
    elbows: Pair
    wrists: Pair


def _stack_xyz(x: np.ndarray | float, y: np.ndarray | float, z: np.ndarray | float) -> np.ndarray:
    vectors = np.empty((*np.broadcast(x, y, z).shape, 3))
    vectors[..., 0], vectors[..., 1], vectors[..., 2] = x, y, z
    return vectors


def _orient_bone(
    length: float, ahead: np.ndarray | float, left: np.ndarray | float = 0.0
) -> np.ndarray:
    """Returns a downward vector of `length`, rotated by the angles `ahead` and `left`."""
    upright = length * np.cos(left)
    return _stack_xyz(upright * np.sin(ahead), length * np.sin(left), -upright * np.cos(ahead))


def _compute_leg_joints(
    shape: BodyShape, gait: Gait, pelvis: Joint, phase: np.ndarray
) -> tuple[Pair, ...]:
    thigh, shin, foot = compute_leg_angles(gait, phase)
    socket = 0.52 * shape.hip_width
    hips = pelvis + socket * _stack_xyz(gait.hip_twist * np.cos(phase), SIDES, 0)
    knees = hips + _orient_bone(shape.thigh, thigh)
    ankles = knees + _orient_bone(shape.shin, shin)
    # The ankles' lateral position is independent of the pelvis, and moves outwards in swing.
    ankles[..., 1] = SIDES * (gait.step_width + gait.circumduction * np.maximum(-np.sin(phase), 0))
    knees[..., 1] = (hips[..., 1] + ankles[..., 1]) / 2 + SIDES * gait.knee_varus
    sole = ankles + _orient_bone(0.055, foot)
    along = _orient_bone(shape.foot, foot + np.pi / 2, SIDES * gait.toe_out + gait.toe_asymmetry)
    return hips, knees, ankles, sole - 0.1 * along, sole + 0.62 * along


def _compute_arm_joints(
    shape: BodyShape, gait: Gait, collar: Joint, phase: np.ndarray, hands: Hands
) -> tuple[Pair, ...]:
    upper, lower, spread = compute_arm_angles(gait, phase, hands)
    shoulders = collar + _stack_xyz(
        shape.shoulder_offset - shape.shoulder_width * gait.shoulder_twist * np.cos(phase),
        SIDES * shape.shoulder_width,
        SIDES * gait.shoulder_asymmetry - shape.shoulder_drop,
    )
    elbows = shoulders + _orient_bone(shape.upper_arm, upper, SIDES * gait.arm_spread)
    return shoulders, elbows, elbows + _orient_bone(shape.forearm, lower, SIDES * spread)


def animate_skeleton(shape: BodyShape, gait: Gait, phases: np.ndarray, hands: Hands) -> Skeleton:
    phase = compute_leg_phases(phases)
    pelvis = _stack_xyz(0, gait.sway * np.sin(phases), 0)
    legs = _compute_leg_joints(shape, gait, pelvis, phase)
    lean = gait.lean + 0.012 * np.sin(2 * phases)
    tilt = gait.tilt + gait.trunk_roll * np.sin(phases)
    collar = pelvis + _orient_bone(-shape.trunk, -lean, -tilt)
    skull = collar + _orient_bone(-shape.neck, -gait.neck_pitch - gait.nod / 3, -gait.head_tilt)
    chin = skull + _orient_bone(shape.chin_drop, -gait.nod, -gait.head_tilt)
    chin += _orient_bone(shape.chin_protrusion, np.pi / 2 - gait.nod)
    arms = _compute_arm_joints(shape, gait, collar, phase, hands)
    # Placing the lowest heel or toe on the floor produces the body's vertical oscillation.
    rise = _stack_xyz(0, 0, _SOLE_HEIGHT - np.concatenate(legs[-2:])[..., 2].min(axis=0))
    return Skeleton(*(joint + rise for joint in (pelvis, collar, skull, chin, *legs, *arms)))
