"""Random parameters that vary between identities, and less between an identity's sequences."""

from dataclasses import field, fields
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

_OUTLIER_RATE = 0.15  # The fraction of identities with a larger standard deviation.


class LatentFactors(NamedTuple):
    """Latent factors of the traits. `female` is 0 or 1; the others are in standard deviations."""

    female: float = 0.0
    heavy: float = 0.0
    tall: float = 0.0


def define_trait(mean: float, stddev: float, drift: float = 0.08, **effects: float) -> Any:
    """Returns a dataclass field that is normally distributed over identities.

    Args:
        drift: The standard deviation between an identity's sequences, as a fraction of `stddev`.
        effects: The shift of the mean per unit of each of the `LatentFactors`.
    """
    distribution = (mean, stddev, drift * stddev, *LatentFactors(**effects))
    return field(metadata={"distribution": distribution})


@cache
def _get_distributions(trait_class: type) -> np.ndarray:
    """Returns rows of means, stddevs, drifts and effects, with a column per trait."""
    return np.array([entry.metadata["distribution"] for entry in fields(trait_class)]).T


def sample_traits[Traits](
    trait_class: type[Traits], factors: LatentFactors, rng: np.random.Generator
) -> Traits:
    mean, stddev, _, *effects = _get_distributions(cast(type, trait_class))
    # Most identities are similar, so that a model must learn small differences.
    scale = 1.6 if rng.random() < _OUTLIER_RATE else 1.0
    deviation = scale * stddev * rng.normal(size=len(mean)).clip(-2.5, 2.5)
    return trait_class(*(mean + np.dot(factors, effects) + deviation).tolist())


def perturb_traits[Traits](traits: Traits, rng: np.random.Generator) -> Traits:
    drift = _get_distributions(cast(type, type(traits)))[2]
    change = drift * rng.normal(size=len(drift))
    return type(traits)(*(list(vars(traits).values()) + change).tolist())


def sample_latent_factors(rng: np.random.Generator) -> LatentFactors:
    # The distribution of body mass is skewed to the right.
    heavy = min(rng.gamma(4, 0.425) - 1.7, 4)
    return LatentFactors(float(rng.random() < 0.5), heavy, rng.normal())
