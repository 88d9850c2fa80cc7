"""The cross-view evaluator: rank-1 by probe view and gallery view."""

from collections.abc import Iterator, Sequence

import numpy as np

from gait_jax.data.dataset import Dataset
from gait_jax.evaluation import bootstrap, cross_view
from gait_jax.evaluation.evaluator import (
    EmbeddedSplit,
    Evaluation,
    EvaluationSettings,
    Example,
    compute_test_digest,
    select_failures,
)
from gait_jax.evaluation.verification import Entries, compute_distances

_EXAMPLE_QUANTILES = (0.05, 0.5, 0.95)


def _iterate_cell_masks(
    table: np.ndarray, views: Sequence[str], angles: Sequence[int]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the key suffix and the table cells of each reported mean."""
    headline = cross_view.select_headline_cells(table)
    yield "", headline
    if len(views) > 1:
        yield "_with_identical", np.ones_like(headline)
    is_selected = np.array([view.isdecimal() and int(view) in angles for view in views])
    if angles and is_selected.sum() == len(angles):
        yield "".join(f"_{angle}" for angle in angles), headline & is_selected[:, None]


def _select_examples(matches: cross_view.Matches) -> list[list[Example]]:
    """Returns a good, a median and a poor probe, each with its nearest record in every view."""
    probes, nearest, is_correct, is_counted = matches
    accuracy = is_correct.sum(axis=1) / np.maximum(is_counted.sum(axis=1), 1)
    ranking = np.argsort(-accuracy, kind="stable")
    quantile_ranks = len(ranking) * np.array(_EXAMPLE_QUANTILES)
    positions = np.unique(quantile_ranks.astype(int))
    return [
        [Example(probes[index], "probe")]
        + [
            Example(
                nearest[index, view], "true_match" if is_correct[index, view] else "false_match"
            )
            for view in np.flatnonzero(is_counted[index])
        ]
        for index in ranking[positions]
    ]


def _select_failures(
    dataset: Dataset, embedded: EmbeddedSplit, matches: cross_view.Matches, cells: np.ndarray
) -> list[list[Example]]:
    """Returns the probes that fail in the most `cells`, each with a false and a true match.

    The matches are from the failed gallery view that is closest to the probe's in view order.
    """
    probe_views, gallery = dataset.views[matches.probes], embedded.split.gallery
    is_scored = matches.is_counted & cells[probe_views]
    is_failed, rows = is_scored & ~matches.is_correct, []
    for index in select_failures(is_failed.sum(axis=1), probe_views):
        probe, failed_views = matches.probes[index], np.flatnonzero(is_failed[index])
        view = failed_views[abs(failed_views - probe_views[index]).argmin()]
        caption = f"fails in {len(failed_views)} of {is_scored[index].sum()} gallery views"
        row = [
            Example(probe, "failed_probe", caption),
            Example(matches.nearest[index, view], "false_match"),
        ]
        is_match = dataset.identities[gallery] == dataset.identities[probe]
        if len(candidates := gallery[is_match & (dataset.views[gallery] == view)]):
            features = map(embedded.get_features, (probe[None], candidates))
            row.append(Example(candidates[compute_distances(*features).argmin()], "true_match"))
        rows.append(row)
    return rows


def evaluate_cross_view(
    dataset: Dataset, embedded: Sequence[EmbeddedSplit], settings: EvaluationSettings
) -> Evaluation:
    """Scores the first split. The keys of every rule but the first end in the rule's name."""
    split, get_features, rules = embedded[0]
    metrics, intervals, tables, examples, identity_scores = {}, {}, {}, {}, {}
    for rule_index, (rule_name, rule) in enumerate(rules.items()):
        for name, matches in cross_view.match_probes(dataset, split, *rule).items():
            counts = cross_view.count_matches(dataset, matches)
            weights = bootstrap.draw_resample_weights(len(counts.correct))
            table, resampled = counts.compute_table(), counts.compute_table(weights)
            if rule_index == 0:
                tables[name] = np.ma.masked_invalid(table).tolist()
                headline = cross_view.select_headline_cells(table)
                examples[name] = _select_examples(matches)
                examples[name] += _select_failures(dataset, embedded[0], matches, headline)
            for suffix, cells in _iterate_cell_masks(
                table, dataset.view_names, settings.probe_views
            ):
                key = f"rank1/{name}{suffix}" + (f"_{rule_name}" if rule_index else "")
                if np.isfinite(mean := cross_view.average_cells(table, cells)):
                    metrics[key] = round(float(mean), 2)
                    intervals[key] = bootstrap.compute_interval(
                        cross_view.average_cells(resampled, cells)
                    )
                    scores = cross_view.score_identities(dataset, matches, cells)
                    identity_scores[key] = scores._asdict()
    probes, gallery = (
        Entries(get_features(indices), dataset.identities[indices], indices)
        for indices in (split.probe_indices, split.gallery)
    )
    summary = {"scored_people": len(set(gallery.identities))}
    details = {
        "views": dataset.view_names,
        "tables": tables,
        "identity_scores": identity_scores,
        "test_digest": compute_test_digest(dataset, embedded),
    }
    return Evaluation(metrics, intervals, summary, details, probes, gallery, examples)
