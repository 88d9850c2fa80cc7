"""Retrieval protocols: a dataset's fixed splits, or seeded halves of its identities."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gait_jax.data.dataset import Dataset, ImageDataset, Split
from gait_jax.data.partitions import Partition
from gait_jax.data.protocols import shuffle_names
from gait_jax.data.records import SkippedInput
from gait_jax.data.settings import RetrievalDataSettings
from gait_jax.errors import UserError


def _group_by_identity(dataset: Dataset, indices: np.ndarray) -> list[np.ndarray]:
    identities = dataset.identities[indices]
    order = np.argsort(identities, kind="stable")
    steps = np.diff(np.sort(identities))
    return np.split(indices[order], np.flatnonzero(steps) + 1)


def divide_by_camera(dataset: Dataset, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the records from each identity's first camera, and the other records.

    An identity with one camera is divided into two halves of its sequences.
    """
    first_groups = []
    for group in _group_by_identity(dataset, indices):
        views, sequences = dataset.views[group], dataset.sequences[group]
        is_first = views == views.min(initial=len(dataset.labels))
        if is_first.all():
            distinct = np.unique(sequences)
            first_half = distinct[: len(distinct) // 2]
            is_first = np.isin(sequences, first_half)
        first_groups.append(group[is_first])
    first = np.concatenate(first_groups)
    return first, np.setdiff1d(indices, first)


def _split_in_halves(
    dataset: Dataset, indices: np.ndarray, seed: list[int], single_shot: bool
) -> Split:
    names = [dataset.labels[index].person for index in indices]
    identities = shuffle_names(names, seed)
    is_training = np.isin(names, identities[: len(identities) // 2])
    train, test = indices[is_training], indices[~is_training]
    if single_shot:
        rng = np.random.default_rng(seed)
        gallery = np.array([rng.choice(group) for group in _group_by_identity(dataset, test)])
        return Split(train, gallery, {"query": np.setdiff1d(test, gallery)})
    query, gallery = divide_by_camera(dataset, test)
    return Split(train, gallery, {"query": query}, camera_rule=bool(dataset.views.any()))


def _sample_pairs(dataset: Dataset, train: np.ndarray, pair_count: int) -> np.ndarray:
    """Returns one record from each of two cameras, for `pair_count` training identities."""
    rng, pairs = np.random.default_rng(0), []
    for group in map(rng.permutation, _group_by_identity(dataset, train)):
        views = dataset.views[group]
        is_other_view = views != views[0]
        pairs += [[group[0], group[is_other_view.argmax()]]] if is_other_view.any() else []
    if len(pairs) < pair_count:
        raise UserError(
            f"data.pairs is {pair_count}, but {len(pairs)} training identities have two cameras."
        )
    return np.sort(rng.permutation(pairs)[:pair_count].ravel())


def _hold_out(dataset: Dataset, split: Split, identity_count: int) -> Split:
    """The first sequence of each held-out identity from each camera is a query."""
    names = [dataset.labels[index].person for index in split.train]
    if identity_count > len(set(names)) - 2:
        raise UserError(
            f"data.holdout is {identity_count}, but the training split has {len(set(names))} "
            "identities, of which 2 must remain."
        )
    is_held_out = np.isin(names, shuffle_names(names, 0)[:identity_count])
    indices = split.train[is_held_out]
    keys = np.stack([dataset.identities[indices], dataset.views[indices]])
    _, positions = np.unique(keys, axis=1, return_index=True)
    sequences, firsts = dataset.sequences[indices], indices[positions]
    query_sequences = sequences[positions]
    is_query = np.isin(sequences, query_sequences)
    # Single images keep the order of `firsts`, on which the sampled error rates depend.
    further_frames = np.setdiff1d(indices[is_query], firsts)
    gallery = indices if split.camera_rule else indices[~is_query]
    probes = {"query": np.concatenate([firsts, further_frames])}
    return Split(split.train[~is_held_out], gallery, probes, split.camera_rule)


def _apply_partition(dataset: Dataset, partition: Partition, fixed_splits: list[Split]) -> Split:
    """Test identities keep the queries and the gallery of a fixed split, if they are all in it."""
    names = [label.person for label in dataset.labels]
    train, test = (np.flatnonzero(np.isin(names, listed)) for listed in partition[:2])
    if partition.lists_sequences:
        query, gallery = (test[mask[test]] for mask in partition.mark_sequences(dataset.labels))
    elif fixed_splits and not np.isin(test, (fixed := fixed_splits[0]).train).any():
        query, gallery = (np.intersect1d(test, i) for i in (fixed.probe_indices, fixed.gallery))
    else:
        query, gallery = divide_by_camera(dataset, test)
    return Split(train, gallery, {"query": query}, camera_rule=bool(dataset.views.any()))


def _iterate_splits(
    dataset: ImageDataset, settings: RetrievalDataSettings, single_shot: bool
) -> Iterator[Split]:
    has_cameras, fixed_splits = any(label.view for label in dataset.labels), []
    for codes in np.array(list(map(list, dataset.split_codes)), str).T:
        train, query, gallery = (np.flatnonzero(np.isin(codes, [*c])) for c in ("t", "qb", "gb"))
        fixed_splits.append(Split(train, gallery, {"query": query}, has_cameras))
    if dataset.partition:
        fixed_splits = [_apply_partition(dataset, dataset.partition, fixed_splits)]
    indices = np.arange(len(dataset.labels))
    if settings.pairs:
        if len(fixed_splits) != 1:
            raise UserError(
                f"data.pairs needs one fixed training split, which {settings.name} lacks."
            )
        indices, fixed_splits = _sample_pairs(dataset, fixed_splits[0].train, settings.pairs), []
    yield from fixed_splits[: settings.splits] or (
        _split_in_halves(dataset, indices, [settings.split_seed, split_index], single_shot)
        for split_index in range(settings.splits)
    )


def create_retrieval_splits(
    dataset: ImageDataset, settings: RetrievalDataSettings, single_shot: bool = False
) -> list[Split]:
    """With `single_shot`, the gallery has one random image per identity."""
    splits = list(_iterate_splits(dataset, settings, single_shot))
    if settings.holdout:
        splits = [_hold_out(dataset, split, settings.holdout) for split in splits]
    for split in splits:
        trained, tested = (
            {dataset.labels[index].person for index in indices}
            for indices in (split.train, split.test_indices)
        )
        if shared := trained & tested:
            raise UserError(f"Identity {min(shared)} is in both the training and the test split.")
        if not len(split.probe_indices) or not len(split.gallery):
            raise UserError(
                f"Nothing to score: a split has {len(split.probe_indices)} queries and "
                f"{len(split.gallery)} gallery images. Test identities need two images or "
                "sequences each."
            )
    return splits


def find_unmatched_queries(dataset: Dataset, split: Split) -> list[SkippedInput]:
    """Returns the queries that have no true match to rank. Raises if that is all of them."""
    cameras = defaultdict(set)
    for index in split.gallery:
        cameras[dataset.labels[index].person].add(dataset.labels[index].view)
    unmatched = [
        label
        for label in (dataset.labels[index] for index in split.probe_indices)
        if not cameras[label.person] - ({label.view} if split.camera_rule else set())
    ]
    detail = "its identity has no gallery image" + " from another camera" * split.camera_rule
    if len(unmatched) == len(split.probe_indices):
        remedy = " A test identity needs two cameras, unless no image has a camera label."
        raise UserError(
            f"No query can be scored. For {unmatched[0]}, {detail}.{remedy * split.camera_rule}"
        )
    return [SkippedInput("unscored probe", str(label), detail) for label in unmatched]
