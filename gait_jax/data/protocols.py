"""Evaluation protocols: the assignment of records to the training, gallery and probe sets."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from gait_jax.data.dataset import Split
from gait_jax.data.partitions import Partition
from gait_jax.data.records import Label, SkippedInput
from gait_jax.errors import UserError

GALLERY = "gallery"


class Roles(NamedTuple):
    """A source's split assignment.

    Attributes:
        train_identities: All other identities are test identities.
        subsets: Per sequence: `GALLERY`, the name of a probe set, or "" if it is never scored.
        skip_unenrolled: Excludes a probe whose identity has no gallery sequence in the searched
            view. The benchmarks count it as a miss.
    """

    train_identities: set[str]
    probe_sets: tuple[str, ...]
    subsets: list[str]
    skip_unenrolled: bool = False


class Masks(NamedTuple):
    """A split assignment whose sets may overlap, as boolean masks over all records.

    Attributes:
        galleries: A subset of `gallery` per probe set, if the galleries differ.
    """

    train_identities: set[str]
    gallery: np.ndarray
    probes: dict[str, np.ndarray]
    galleries: dict[str, np.ndarray] | None = None


def shuffle_names(names: Iterable[str], seed: object) -> list[str]:
    """Returns the distinct `names` in a seeded order that is stable when names are added."""
    return sorted(set(names), key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def find_unenrolled_probes(labels: Sequence[Label], split: Split) -> list[SkippedInput]:
    """Returns the probes that no gallery view can score. Raises if that is all of them."""
    identities_by_view = defaultdict(set)
    for index in split.gallery:
        identities_by_view[labels[index].view].add(labels[index].person)
    enrolled = set[str]().union(*(group for group in identities_by_view.values() if len(group) > 1))
    probes = [labels[index] for index in split.probe_indices]
    detail = "no gallery view has both its identity and another"
    unenrolled = [label for label in probes if label.person not in enrolled]
    if len(unenrolled) == len(probes):
        raise UserError(f"No probe can be scored. For {probes[0]}, {detail}.")
    return [SkippedInput("unscored probe", str(label), detail) for label in unenrolled]


def mark_first_records(labels: Sequence[Label]) -> np.ndarray:
    """Returns the mask of each identity's first record."""
    _, first_indices = np.unique([label.person for label in labels], return_index=True)
    return np.isin(np.arange(len(labels)), first_indices)


def _mark_listed_sequences(labels: Sequence[Label], partition: Partition) -> Masks:
    """The file lists test sequences only. For `data.holdout`, a first sequence is the probe."""
    is_probe, is_gallery = partition.mark_sequences(labels)
    is_train = np.isin([label.person for label in labels], partition.train)
    is_first = mark_first_records(labels)
    probes = {"query": np.where(is_train, is_first, is_probe)}
    return Masks(set(partition.train), np.where(is_train, ~is_first, is_gallery), probes)


def create_masked_split(
    labels: Sequence[Label], masks: Masks | None, holdout: int, partition: Partition | None
) -> Split:
    """Applies `masks`. The last `holdout` training identities replace the test identities.

    `partition` replaces the identities of `masks`, and all of `masks` if it lists sequences.
    """
    if partition and partition.lists_sequences:
        masks = _mark_listed_sequences(labels, partition)
    assert masks is not None
    identities = np.array([label.person for label in labels])
    train_names = set(partition.train) if partition else masks.train_identities
    train_identities = natsorted(train_names & set(identities))
    is_test = ~np.isin(identities, train_identities)
    if partition:
        is_test = np.isin(identities, partition.test)
    if holdout:
        if holdout >= (count := len(train_identities)):
            raise UserError(f"data.holdout is {holdout}, but train has only {count} identities.")
        is_test = np.isin(identities, train_identities[-holdout:])
        train_identities = train_identities[:-holdout]

    def select_nonempty(masks_by_name: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        selected = {name: np.flatnonzero(is_test & mask) for name, mask in masks_by_name.items()}
        return {name: indices for name, indices in selected.items() if len(indices)}

    gallery, probes = np.flatnonzero(is_test & masks.gallery), select_nonempty(masks.probes)
    if (galleries := masks.galleries and select_nonempty(masks.galleries)) is not None:
        probes = {name: indices for name, indices in probes.items() if name in galleries}
    if len(set(identities[gallery])) < 2 or not probes:
        raise UserError(
            f"Nothing to score: the data has {len(set(identities[is_test]))} test identities, "
            f"{len(gallery)} gallery sequences and {sum(map(len, probes.values()))} probes. "
            "Scoring requires two gallery identities and a probe."
        )
    train = np.flatnonzero(np.isin(identities, train_identities))
    return Split(train, gallery, probes, gallery_like=masks.gallery, galleries=galleries)


def create_split(
    labels: Sequence[Label], roles: Roles, holdout: int = 0, partition: Partition | None = None
) -> Split:
    """Applies `roles`, with `holdout` and `partition` as in `create_masked_split`."""
    subsets = np.array(roles.subsets)
    probes = {name: subsets == name for name in roles.probe_sets}
    masks = Masks(roles.train_identities, subsets == GALLERY, probes)
    split = create_masked_split(labels, masks, holdout, partition)
    return split._replace(skip_unenrolled=roles.skip_unenrolled)
