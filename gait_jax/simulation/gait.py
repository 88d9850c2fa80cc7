"""Gait parameters, and the joint angles over a gait cycle."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gait_jax.simulation.traits import define_trait

SIDES = np.array([[1.0], [-1.0]])  # Left, then right.
Angles = Float[np.ndarray, "2 frames"]

# Normal level walking, in degrees at each tenth of the cycle from heel strike.
_THIGH = (23, 20, 11, 1, -9, -17, -11, 8, 22, 25)  # Forward from the vertical.
_KNEE = (3, 15, 15, 9, 6, 13, 37, 60, 53, 19)  # Flexion.
_FOOT = (20, 2, 0, -1, -5, -20, -58, -56, -26, 5)  # Upward from the floor.
_HARMONICS = np.arange(5)
_SPECTRA = np.fft.rfft(np.radians([_THIGH, _KNEE, _FOOT]))[:, :5] / [10, 5, 5, 5, 5]


@dataclass(frozen=True)
class Gait:
    """A person's gait parameters. Those of the arms and head vary most between sequences."""

    pace: float = define_trait(1.0, 0.052, drift=0.31)  # Scales all swing amplitudes.
    stride: float = define_trait(1.0, 0.046, drift=0.18, heavy=-0.01)
    thigh_offset: float = define_trait(0.02, 0.026)
    knee_rest: float = define_trait(0.0, 0.033)
    knee_lift: float = define_trait(1.0, 0.052, drift=0.18)
    stance_flexion: float = define_trait(0.0, 0.039, drift=0.18)  # Of the knee, under load.
    knee_delay: float = define_trait(0.0, 0.058, drift=0.18)
    foot_roll: float = define_trait(0.95, 0.085, drift=0.18)
    stance_time: float = define_trait(0.0, 0.052, drift=0.18)
    stride_asymmetry: float = define_trait(0.0, 0.019, drift=0.27)
    knee_asymmetry: float = define_trait(0.0, 0.019, drift=0.27)

    step_width: float = define_trait(0.052, 0.012, drift=0.18, female=-0.012, heavy=0.005)
    knee_varus: float = define_trait(0.003, 0.0072, female=-0.009)
    circumduction: float = define_trait(0.012, 0.0065, drift=0.18)
    toe_out: float = define_trait(0.15, 0.072, drift=0.13, female=-0.06)
    toe_asymmetry: float = define_trait(0.0, 0.026, drift=0.27)

    sway: float = define_trait(0.022, 0.0046, drift=0.22, heavy=0.002)
    hip_twist: float = define_trait(0.08, 0.019, drift=0.18, female=0.02)
    shoulder_twist: float = define_trait(0.07, 0.019, drift=0.22)
    trunk_roll: float = define_trait(0.018, 0.0084, drift=0.22, female=-0.01)
    lean: float = define_trait(-0.02, 0.026, drift=0.18, heavy=-0.006)
    tilt: float = define_trait(0.0, 0.0091, drift=0.31)
    shoulder_asymmetry: float = define_trait(0.0, 0.0052, drift=0.27)
    neck_pitch: float = define_trait(0.19, 0.078, drift=0.22)
    nod: float = define_trait(0.0, 0.098, drift=0.53)
    head_tilt: float = define_trait(0.0, 0.026, drift=0.44)

    arm_swing: float = define_trait(0.28, 0.072, drift=0.27)
    arm_asymmetry: float = define_trait(0.08, 0.14, drift=0.31)
    arm_offset: float = define_trait(-0.07, 0.039, drift=0.18)
    arm_delay: float = define_trait(0.1, 0.12, drift=0.27)
    arm_spread: float = define_trait(0.2, 0.033, drift=0.18, female=-0.01, heavy=0.018)
    forearm_spread: float = define_trait(0.0, 0.052, drift=0.22, female=0.05)
    arm_crossing: float = define_trait(0.1, 0.072, drift=0.22)
    elbow: float = define_trait(0.34, 0.072, drift=0.22)
    elbow_swing: float = define_trait(0.7, 0.23, drift=0.22)  # Relative to `arm_swing`.
    elbow_asymmetry: float = define_trait(0.0, 0.033, drift=0.36)


class ArmPose(NamedTuple):
    """The angles of an occupied arm, and the remaining fraction of its swing."""

    ahead: float
    elbow: float
    swing: float


POCKET = ArmPose(-0.25, 0.85, 0.1)
PHONE = ArmPose(0.05, 1.7, 0.05)
STRAP = ArmPose(0.0, 2.4, 0.1)
LOADED = ArmPose(-0.02, 0.12, 0.35)
Hands = tuple[ArmPose | None, ArmPose | None]


def compute_leg_phases(phases: Float[np.ndarray, " frames"]) -> Angles:
    """Returns both legs' phases. The left heel strikes at 0, and the right at π."""
    return np.stack([phases, phases + np.pi])


def compute_leg_angles(gait: Gait, phase: Angles) -> tuple[Angles, Angles, Angles]:
    """Returns the pitch of the thighs, shins and feet."""
    phase = phase + gait.stance_time * (np.cos(phase) - 1)
    delayed = np.stack([phase, phase - gait.knee_delay, phase])
    waves = np.exp(1j * delayed[..., None] * _HARMONICS)
    thigh, knee, foot = np.einsum("jsfh,jh->jsf", waves, _SPECTRA).real
    thigh = gait.thigh_offset + thigh * gait.pace * (gait.stride + SIDES * gait.stride_asymmetry)
    knee = knee * (gait.knee_lift + SIDES * gait.knee_asymmetry) + gait.knee_rest
    knee += gait.stance_flexion * np.exp(3 * (np.cos(phase - 1) - 1))
    return thigh, thigh - np.maximum(knee, -0.05), foot * gait.foot_roll * gait.pace


def compute_arm_angles(gait: Gait, phase: Angles, hands: Hands) -> tuple[Angles, Angles, Angles]:
    """Returns the pitch of the upper arms and forearms, and the forearms' spread."""
    free = [ArmPose(gait.arm_offset, gait.elbow + s * gait.elbow_asymmetry, 1) for s in (1, -1)]
    poses = [override or default for override, default in zip(hands, free, strict=True)]
    ahead, elbow, swing_scale = np.array(poses).T[..., None]
    amplitude = swing_scale * abs(gait.arm_swing) * gait.pace**2 * (1 + SIDES * gait.arm_asymmetry)
    swing = -amplitude * np.cos(phase - gait.arm_delay)
    flex = -amplitude * gait.elbow_swing * np.cos(phase - gait.arm_delay - 0.3)
    forearm = ahead + swing + np.maximum(elbow + flex, 0.05)
    return ahead + swing, forearm, gait.forearm_spread - gait.arm_crossing * forearm
