"""The `method` keys of CDDM. The defaults are the paper's."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gait_jax.methods.learner import LearnerSettings


class CddmSettings(LearnerSettings):
    """One step of the loop is one round of all the updates.

    Attributes:
        atoms: m, or the number of coordinates if that is smaller.
        pair_weight, code_ridge, metric_ridge: λ₀, λ₁ and λ₂.
        threshold: μ, as a multiple of the mean distance at the start.
        margin, sharpness: γ and κ of the smooth hinge.
        pair_weights: β is `adaptive` as in the paper, 1 / N± (`balanced`), or `equal` for all.
        metric_trials: Steps of W per round. With 0, W stays the identity.
    """

    kernel: Literal["linear", "rbf"] = "linear"
    atoms: PositiveInt = 200
    pair_weight: PositiveFloat = 1.0
    code_ridge: PositiveFloat = 0.2
    metric_ridge: NonNegativeFloat = 0.1
    threshold: PositiveFloat = 1.0
    margin: NonNegativeFloat = 0.5
    sharpness: PositiveFloat = 10.0
    pair_weights: Literal["adaptive", "balanced", "equal"] = "adaptive"
    metric_trials: NonNegativeInt = 25
