"""The per-condition evaluator: cross-view rank-1 and rank-5 for each probe condition.

Where each condition has a separate gallery, it is also scored by retrieval across cameras.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from gait_jax.data.dataset import Dataset
from gait_jax.evaluation import cross_view
from gait_jax.evaluation.cross_view_evaluator import evaluate_cross_view
from gait_jax.evaluation.evaluator import (
    EmbeddedSplit,
    Evaluation,
    EvaluationSettings,
    compute_test_digest,
)
from gait_jax.evaluation.retrieval import QueryScores, RecordLabels, rank_matches

_RETRIEVAL_KEYS = {"retrieval_rank1": "rank1", "map": "map", "minp": "minp"}


def _rank_records(
    dataset: Dataset,
    probes: np.ndarray,
    gallery: np.ndarray,
    features: Iterable[np.ndarray],
    camera_rule: bool,
) -> QueryScores:
    probe_labels, gallery_labels = (
        RecordLabels(dataset.identities[indices], dataset.views[indices] if camera_rule else None)
        for indices in (probes, gallery)
    )
    probe_features, gallery_features = features
    return rank_matches(probe_features, gallery_features, probe_labels, gallery_labels)


def _compute_rank5(dataset: Dataset, embedded: EmbeddedSplit) -> dict[str, float]:
    """Returns the mean over pairs of different views. A probe without a match is a miss."""
    split, metrics = embedded.split, {}
    probes, rule = np.unique(split.probe_indices), next(iter(embedded.rules.values()))
    is_correct, is_counted = np.zeros((2, len(dataset.labels), len(dataset.view_names)), bool)
    for view in np.unique(dataset.views[split.gallery]):
        gallery = split.gallery[dataset.views[split.gallery] == view]
        views = np.full(len(probes), view)
        features = rule.embed_at_view(probes, views) if rule.embed_at_view else rule.embed(probes)
        scores = _rank_records(dataset, probes, gallery, (features, rule.embed(gallery)), False)
        is_correct[probes[scores.query], view], is_counted[:, view] = scores.first <= 5, True
    for name, indices in split.probes.items():
        correct, counted = np.zeros((2, 1, *is_correct.shape[1:] * 2))
        np.add.at(correct[0], dataset.views[indices], is_correct[indices])
        np.add.at(counted[0], dataset.views[indices], is_counted[indices])
        table = cross_view.MatchCounts(correct, counted).compute_table()
        mean = cross_view.average_cells(table, cross_view.select_headline_cells(table))
        metrics[f"rank5/{name}"] = round(float(mean), 2)
    return metrics


def _evaluate_gallery(
    dataset: Dataset, embedded: EmbeddedSplit, settings: EvaluationSettings
) -> Evaluation:
    evaluation = evaluate_cross_view(dataset, [embedded], settings)
    evaluation.metrics.update(_compute_rank5(dataset, embedded))
    return evaluation


def evaluate_conditions(
    dataset: Dataset, embedded: Sequence[EmbeddedSplit], settings: EvaluationSettings
) -> Evaluation:
    """Scores the first split. Verification error rates are those of the first gallery."""
    split, evaluations = embedded[0].split, []
    if split.galleries is None:
        return _evaluate_gallery(dataset, embedded[0], settings)
    for name, probes in split.probes.items():
        gallery = split.galleries[name]
        condition = embedded[0]._replace(
            split=split._replace(gallery=gallery, probes={name: probes})
        )
        evaluations.append(evaluation := _evaluate_gallery(dataset, condition, settings))
        features = map(condition.get_features, (probes, gallery))
        scores = _rank_records(dataset, probes, gallery, features, camera_rule=True)
        columns = scores.get_columns()
        for key, column in _RETRIEVAL_KEYS.items() if len(scores.query) else ():
            evaluation.metrics[f"{key}/{name}"] = round(float(columns[column].mean()), 2)
    merged, *others = evaluations
    for other in others:
        merged.metrics.update(other.metrics)
        merged.intervals.update(other.intervals)
        merged.examples.update(other.examples)
        for key in ("tables", "identity_scores"):
            merged.details[key].update(other.details[key])
    merged.details["test_digest"] = compute_test_digest(dataset, embedded)
    return merged
