"""Clothes and hair. An `ease` is the distance between the cloth and the body."""

from typing import NamedTuple

import numpy as np


class Top(NamedTuple):
    """A shirt, jacket or coat.

    Attributes:
        hem: The distance of the lower edge below the hip joints.
        drape: From 0, which follows the waist, to 1, which hangs straight from the chest.
        flare: Ease added at the hem.
        collar, hood: Their thickness, or 0. The hood lies on the back.
    """

    ease: float
    sleeve: float
    hem: float
    drape: float
    flare: float
    collar: float = 0.0
    hood: float = 0.0


class Bottom(NamedTuple):
    """Trousers, by their ease at three heights, and a skirt if its length is above 0."""

    thigh: float
    knee: float
    cuff: float
    skirt: float = 0.0
    flare: float = 0.0


class Shoes(NamedTuple):
    girth: float
    heel: float


class Hair(NamedTuple):
    """The thickness on each side of the head, and the length of loose hair or of a ponytail."""

    top: float
    front: float
    back: float
    sides: float
    loose: float = 0.0
    tail: float = 0.0
    brim: float = 0.0  # Of a cap.


class Outfit(NamedTuple):
    top: Top
    bottom: Bottom
    shoes: Shoes
    hair: Hair


def _sample_or_zero(rng: np.random.Generator, probability: float, low: float, high: float) -> float:
    return rng.uniform(low, high) if rng.random() < probability else 0.0


def sample_shirt(rng: np.random.Generator) -> Top:
    ease = rng.uniform(0.002, 0.018)
    return Top(
        ease,
        sleeve=ease * rng.uniform(0, 1),
        hem=rng.uniform(-0.1, 0.1),
        drape=rng.uniform(0, 1),
        flare=rng.uniform(-0.005, 0.015),
        collar=_sample_or_zero(rng, 0.3, 0.003, 0.015),
    )


def sample_coat(rng: np.random.Generator) -> Top:
    """Samples a top that ranges from a thin jacket to a padded, knee-length coat."""
    ease = rng.triangular(0.01, 0.02, 0.05)
    return Top(
        ease,
        sleeve=ease * rng.uniform(0.5, 0.9),
        hem=rng.uniform(0.15, 0.5) if rng.random() < 0.25 else rng.uniform(-0.04, 0.17),
        drape=rng.uniform(0.5, 1),
        flare=rng.uniform(-0.015, 0.025),
        collar=_sample_or_zero(rng, 0.7, 0.005, 0.035),
        hood=_sample_or_zero(rng, 0.25, 0.04, 0.08),
    )


def sample_bottom(rng: np.random.Generator, is_female: bool) -> Bottom:
    if is_female and rng.random() < 0.08:
        return Bottom(0, 0, 0, skirt=rng.triangular(0.2, 0.4, 0.75), flare=rng.uniform(0, 0.06))
    if rng.random() < 0.04:  # Shorts.
        return Bottom(rng.uniform(0, 0.02), 0, 0)
    knee = rng.triangular(0.004, 0.016 if is_female else 0.022, 0.034)
    return Bottom(knee * rng.uniform(0.2, 0.7), knee, knee * rng.uniform(0.8, 1.3) + 0.015)


def sample_shoes(rng: np.random.Generator, is_female: bool) -> Shoes:
    return Shoes(rng.uniform(0.04, 0.054), _sample_or_zero(rng, 0.12 * is_female, 0.02, 0.07))


def sample_hair(rng: np.random.Generator, is_female: bool) -> Hair:
    top, front, back, sides = rng.uniform(0.006, 0.024) * rng.uniform(0.6, 1.3, 4)
    short = Hair(top, front, back, 0.8 * sides, brim=_sample_or_zero(rng, 0.03, 0.04, 0.09))
    if rng.random() > (0.85 if is_female else 0.06):
        return short
    if rng.random() < 0.55:
        return short._replace(loose=rng.uniform(0.05, 0.3))
    return short._replace(tail=rng.uniform(0.01, 0.22))


def sample_outfit(rng: np.random.Generator, is_female: bool) -> Outfit:
    top = sample_coat(rng) if rng.random() < 0.2 else sample_shirt(rng)
    bottom, shoes = sample_bottom(rng, is_female), sample_shoes(rng, is_female)
    return Outfit(top, bottom, shoes, sample_hair(rng, is_female))


def perturb_outfit(outfit: Outfit, rng: np.random.Generator) -> Outfit:
    """Adds noise to the sizes in `outfit`, so that they do not leak the identity."""
    top, bottom, hair = (
        np.multiply(part, rng.lognormal(0, 0.04, len(part))).tolist()
        for part in (outfit.top, outfit.bottom, outfit.hair)
    )
    return Outfit(Top(*top), Bottom(*bottom), outfit.shoes, Hair(*hair))
