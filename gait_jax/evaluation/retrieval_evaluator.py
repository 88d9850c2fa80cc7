"""The retrieval evaluator: CMC and mAP, averaged over splits."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from natsort import natsorted

from gait_jax.data.dataset import Dataset
from gait_jax.evaluation.bootstrap import IdentityScores
from gait_jax.evaluation.evaluator import (
    EmbeddedSplit,
    Evaluation,
    EvaluationSettings,
    Example,
    compute_test_digest,
    select_failures,
)
from gait_jax.evaluation.retrieval import RANKS, QueryScores, RecordLabels, rank_matches
from gait_jax.evaluation.verification import Entries, compute_distances

_EXAMPLE_QUERIES, _EXAMPLE_MATCHES, _FAILURE_MATCHES = 8, 10, 2
_DIRECTION_KEYS = (*(f"rank{k}" for k in RANKS), "map")


class _Records(NamedTuple):
    indices: np.ndarray
    features: np.ndarray


def _pool_sequences(dataset: Dataset, embedded: EmbeddedSplit) -> list[_Records]:
    """Returns the queries and the gallery, with the mean features of each sequence's frames."""
    pooled = []
    for indices in (embedded.split.probe_indices, embedded.split.gallery):
        features = embedded.get_features(indices)
        _, first_indices, groups, counts = np.unique(dataset.sequences[indices], True, True, True)
        if len(first_indices) < len(indices):
            sums = np.zeros((len(first_indices), *features.shape[1:]), np.float32)
            np.add.at(sums, groups, features)
            features = sums / counts[:, None, None].astype(np.float32)
            indices = indices[first_indices]
        pooled.append(_Records(indices, features))
    return pooled


def _score_split(dataset: Dataset, embedded: EmbeddedSplit, rerank: bool) -> QueryScores:
    """Returns the scores with `query` as record indices."""
    query, gallery = _pool_sequences(dataset, embedded)
    query_labels, gallery_labels = (
        RecordLabels(
            dataset.identities[i], dataset.views[i] if embedded.split.camera_rule else None
        )
        for i in (query.indices, gallery.indices)
    )
    scores = rank_matches(query.features, gallery.features, query_labels, gallery_labels, rerank)
    return scores._replace(query=query.indices[scores.query])


def _reverse_direction(dataset: Dataset, embedded: EmbeddedSplit) -> EmbeddedSplit | None:
    """Swaps the queries and the gallery, if each is one camera and there are no distractors."""
    split = embedded.split
    queries, gallery = split.probe_indices, split.gallery
    query_cameras, gallery_cameras = set(dataset.views[queries]), set(dataset.views[gallery])
    if len(query_cameras) > 1 or len(gallery_cameras) > 1 or query_cameras == gallery_cameras:
        return None
    if set(dataset.identities[queries]) != set(dataset.identities[gallery]):
        return None
    return embedded._replace(split=split._replace(gallery=queries, probes={"query": gallery}))


def _label_conditions(dataset: Dataset) -> np.ndarray:
    conditions = [annotation.condition for annotation in dataset.annotations]
    return np.array(conditions or [""] * len(dataset.labels))


def _iterate_metric_groups(
    dataset: Dataset, embedded: Sequence[EmbeddedSplit], forward: list[QueryScores], rerank: bool
) -> Iterator[tuple[str, Sequence[str], list[QueryScores]]]:
    """Yields a key suffix, the metrics that get it, and the scores of each split."""
    yield "", list(forward[0].get_columns()), forward
    reversed_splits = list(filter(None, (_reverse_direction(dataset, x) for x in embedded)))
    if len(reversed_splits) == len(embedded):
        reverse = [_score_split(dataset, split, rerank) for split in reversed_splits]
        yield "_reverse", _DIRECTION_KEYS, reverse
        yield "_bidirectional", _DIRECTION_KEYS, forward + reverse
    conditions = _label_conditions(dataset)
    for condition in natsorted(set(conditions.tolist()) - {""}):
        masks = [(scores, conditions[scores.query] == condition) for scores in forward]
        if subsets := [QueryScores(*(x[mask] for x in s)) for s, mask in masks if mask.any()]:
            yield f"/{condition}", ("rank1", "map"), subsets


def _score_identities(
    dataset: Dataset, split_scores: Sequence[QueryScores], key: str
) -> IdentityScores:
    """The splits overlap, so an identity's queries from all of them are pooled."""
    columns = (
        (s.query, s.get_columns()[key], np.full(len(s.query), 1 / len(s.query)))
        for s in split_scores
    )
    return IdentityScores.from_probes(dataset, *map(np.concatenate, zip(*columns, strict=True)))


def _rank_gallery(
    dataset: Dataset, query: _Records, gallery: _Records, positions: np.ndarray, camera_rule: bool
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields each query at `positions`, its ranked gallery records, and which of them match."""
    all_distances = compute_distances(query.features[positions], gallery.features)
    for index, distances in zip(query.indices[positions], all_distances, strict=True):
        is_match = dataset.identities[gallery.indices] == dataset.identities[index]
        is_same_view = dataset.views[gallery.indices] == dataset.views[index]
        order = np.lexsort((is_match, distances))
        order = order[~(is_match & is_same_view & camera_rule)[order]]
        yield index, gallery.indices[order], is_match[order]


def _select_examples(
    dataset: Dataset, query: _Records, gallery: _Records, scores: QueryScores, camera_rule: bool
) -> dict[str, list[list[Example]]]:
    """Returns evenly spaced queries, and by condition the queries with the worst `scores`."""
    rank_gallery = partial(_rank_gallery, dataset, query, gallery, camera_rule=camera_rule)
    positions = np.unique(np.linspace(0, len(query.indices) - 1, _EXAMPLE_QUERIES).astype(int))
    examples: dict[str, list[list[Example]]] = {"": []}
    for index, ranked, is_match in rank_gallery(positions):
        pairs = zip(ranked[:_EXAMPLE_MATCHES], is_match, strict=False)
        matches = [Example(i, "true_match" if match else "false_match") for i, match in pairs]
        examples[""].append([Example(index, "probe"), *matches])

    conditions, order = _label_conditions(dataset)[scores.query], query.indices.argsort()
    for condition in natsorted(set(conditions.tolist())):
        errors = (scores.first - 1) * (conditions == condition)
        failed = scores.query[select_failures(errors, dataset.views[scores.query])]
        positions = order[query.indices.searchsorted(failed, sorter=order)]
        for index, ranked, is_match in rank_gallery(positions) if len(failed) else ():
            first = int(is_match.argmax())
            false_matches = enumerate(ranked[: min(first, _FAILURE_MATCHES)], 1)
            examples.setdefault(condition, []).append(
                [
                    Example(index, "failed_probe"),
                    *(Example(i, "false_match", f"rank {rank}") for rank, i in false_matches),
                    Example(ranked[first], "true_match", f"rank {first + 1}"),
                ]
            )
    return examples


def evaluate_retrieval(
    dataset: Dataset, embedded: Sequence[EmbeddedSplit], settings: EvaluationSettings
) -> Evaluation:
    """Scores all queries, each condition, and both directions between two cameras."""
    forward = [_score_split(dataset, split, settings.rerank) for split in embedded]
    metrics, intervals, identity_scores = {}, {}, {}
    for suffix, keys, splits in _iterate_metric_groups(dataset, embedded, forward, settings.rerank):
        for key in keys:
            means = [scores.get_columns()[key].mean() for scores in splits]
            metrics[key + suffix] = round(float(np.mean(means)), 2)
            if len(means) > 1 and not suffix:
                metrics[f"{key}_std"] = round(float(np.std(means, ddof=1)), 2)
            by_identity = _score_identities(dataset, splits, key)
            intervals[key + suffix] = by_identity.compute_interval()
            identity_scores[key + suffix] = by_identity._asdict()
    summary = {
        "scored_people": len(set(dataset.identities[forward[0].query])),
        "splits": len(embedded),
        "reranked": settings.rerank,
    }
    details = {
        "cmc": np.mean([scores.compute_cmc() for scores in forward], axis=0).tolist(),
        "identity_scores": identity_scores,
        "test_digest": compute_test_digest(dataset, embedded),
    }
    query, gallery = _pool_sequences(dataset, embedded[0])
    camera_rule = embedded[0].split.camera_rule
    sources = dataset.views if camera_rule else np.arange(len(dataset.labels))
    probes, entries = (Entries(x, dataset.identities[i], sources[i]) for i, x in (query, gallery))
    unreranked = _score_split(dataset, embedded[0], False) if settings.rerank else forward[0]
    examples = _select_examples(dataset, query, gallery, unreranked, camera_rule)
    return Evaluation(metrics, intervals, summary, details, probes, entries, examples)
