"""A person's measurements, without clothes.

Alignment removes size, so every body is about 1.7 m tall, and `tall` only changes proportions.
"""

from dataclasses import dataclass

from gait_jax.simulation.traits import define_trait


@dataclass(frozen=True)
class BodyShape:
    """Bones are lengths. Widths, depths and girths are radii."""

    thigh: float = define_trait(0.405, 0.0098, tall=0.005)
    shin: float = define_trait(0.395, 0.0098, tall=0.005)
    foot: float = define_trait(0.265, 0.0084, female=-0.015)
    trunk: float = define_trait(0.53, 0.011)
    neck: float = define_trait(0.18, 0.0077, heavy=-0.003)
    upper_arm: float = define_trait(0.272, 0.0077, tall=0.003)
    forearm: float = define_trait(0.228, 0.007, female=-0.01, tall=0.003)

    head_width: float = define_trait(0.079, 0.0028, heavy=0.002, tall=-0.003)
    head_depth: float = define_trait(0.091, 0.0042, heavy=0.002, tall=-0.004)
    head_height: float = define_trait(0.095, 0.0035, tall=-0.003)
    jaw_width: float = define_trait(0.052, 0.0035, female=-0.003, heavy=0.003)
    chin_protrusion: float = define_trait(0.056, 0.0063)
    chin_drop: float = define_trait(0.094, 0.0056, heavy=0.002, tall=-0.003)
    neck_girth: float = define_trait(0.054, 0.0028, female=-0.006, heavy=0.004)

    shoulder_width: float = define_trait(0.168, 0.0077, female=-0.015, heavy=0.006, tall=-0.002)
    shoulder_drop: float = define_trait(0.085, 0.0091, drift=0.12)
    shoulder_offset: float = define_trait(0.0, 0.011, drift=0.12)
    chest_width: float = define_trait(0.158, 0.0056, female=-0.012, heavy=0.012, tall=-0.002)
    chest_depth: float = define_trait(0.115, 0.0056, female=-0.01, heavy=0.011, tall=-0.002)
    bust: float = define_trait(-0.012, 0.0077, female=0.038, heavy=0.003)
    waist_width: float = define_trait(0.146, 0.0056, female=-0.013, heavy=0.017)
    waist_depth: float = define_trait(0.106, 0.0049, female=-0.007, heavy=0.017)
    waist_height: float = define_trait(0.36, 0.028, female=0.04)  # As a fraction of the trunk.
    belly: float = define_trait(0.018, 0.0077, heavy=0.007)
    hip_width: float = define_trait(0.168, 0.0056, female=0.012, heavy=0.011)
    hip_depth: float = define_trait(0.115, 0.0049, heavy=0.01)
    buttocks: float = define_trait(0.012, 0.007, female=0.008)
    back_curvature: float = define_trait(0.02, 0.0084)

    thigh_girth: float = define_trait(0.086, 0.0035, female=0.003, heavy=0.007)
    knee_girth: float = define_trait(0.056, 0.0021, heavy=0.004)
    calf_girth: float = define_trait(0.061, 0.0028, heavy=0.004)
    leg_flatness: float = define_trait(0.93, 0.056)  # A trouser leg's width over its depth.
    arm_girth: float = define_trait(0.049, 0.0028, female=-0.005, heavy=0.004)
