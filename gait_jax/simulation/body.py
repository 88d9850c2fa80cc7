"""A procedural person, and the variation between their sequences."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gait_jax.simulation import bags, body_parts, clothing, geometry, skeleton, traits
from gait_jax.simulation.body_shape import BodyShape
from gait_jax.simulation.gait import PHONE, POCKET, Gait, Hands


class Person(NamedTuple):
    is_female: bool
    shape: BodyShape
    gait: Gait
    outfit: clothing.Outfit
    hands: Hands = (None, None)


def sample_person(rng: np.random.Generator) -> Person:
    factors = traits.sample_latent_factors(rng)
    shape = traits.sample_traits(BodyShape, factors, rng)
    gait = traits.sample_traits(Gait, factors, rng)
    is_female = bool(factors.female)
    return Person(is_female, shape, gait, clothing.sample_outfit(rng, is_female))


def resample_appearance(person: Person, rng: np.random.Generator) -> Person:
    """Returns `person` with new clothes, a perturbed gait and, with probability 0.3, new hair."""
    outfit = clothing.sample_outfit(rng, person.is_female)
    if rng.random() < 0.7:
        outfit = outfit._replace(hair=person.outfit.hair)
    return person._replace(gait=traits.perturb_traits(person.gait, rng), outfit=outfit)


def sample_hand_pose(person: Person, rng: np.random.Generator) -> Person:
    """Returns `person` looking at a phone, or with one or both hands in pockets."""
    choices: list[Hands] = [(PHONE, None), (None, PHONE), (POCKET, None), (None, POCKET)]
    hands = [*choices, (POCKET, POCKET)][rng.integers(5)]
    nod = person.gait.nod + (rng.uniform(0.1, 0.5) if PHONE in hands else 0)
    return person._replace(gait=replace(person.gait, nod=nod), hands=hands)


def animate_person(
    person: Person, phases: np.ndarray, rng: np.random.Generator, *, bag: bool, coat: bool
) -> geometry.Limbs:
    """Returns the limbs of `person` walking in place, at the gait cycle's `phases`."""
    shape, gait = traits.perturb_traits(person.shape, rng), traits.perturb_traits(person.gait, rng)
    outfit, hands = clothing.perturb_outfit(person.outfit, rng), person.hands
    if coat:
        outfit = outfit._replace(top=clothing.sample_coat(rng))
    carried_bag = bags.sample_bag(rng) if bag else None
    if carried_bag:
        gait, hands = bags.adjust_gait_for_bag(gait, hands, carried_bag)
    joints = skeleton.animate_skeleton(shape, gait, phases, hands)
    limbs = body_parts.build_body_limbs(joints, shape, outfit)
    if carried_bag:
        limbs += bags.build_bag_limbs(carried_bag, joints, shape)
    return geometry.stack_limbs(limbs)
