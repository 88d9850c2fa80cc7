"""Cross-view rank-1: each probe against the gallery of each view in turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from gait_jax.data.dataset import Dataset, Split
from gait_jax.evaluation.bootstrap import IdentityScores
from gait_jax.evaluation.distances import find_nearest


class Matches(NamedTuple):
    """A probe set's results. `nearest` holds record indices, or -1 for a view with no gallery."""

    probes: Int[np.ndarray, " probes"]
    nearest: Int[np.ndarray, "probes views"]
    is_correct: Bool[np.ndarray, "probes views"]
    is_counted: Bool[np.ndarray, "probes views"]


class MatchCounts(NamedTuple):
    """Correct and counted matches, by identity, probe view and gallery view."""

    correct: Float[np.ndarray, "identities views views"]
    counted: Float[np.ndarray, "identities views views"]

    def compute_table(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Returns rank-1 in percent, or NaN for empty cells. `weights` resample the identities."""
        weights = np.ones(len(self.correct)) if weights is None else weights
        correct, counted = (np.tensordot(weights, counts, 1) for counts in self)
        return 100 * correct / np.where(counted, counted, np.nan)


def match_probes(
    dataset: Dataset,
    split: Split,
    embed: Callable[[np.ndarray], np.ndarray],
    embed_at_view: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> dict[str, Matches]:
    """Finds each probe's nearest record per gallery view. `embed` takes record indices."""
    probes = split.probe_indices
    nearest = np.full((len(probes), len(dataset.view_names)), -1)
    is_counted = np.zeros(nearest.shape, bool)
    features = None if embed_at_view else embed(probes)
    for view in np.unique(dataset.views[split.gallery]):
        gallery = split.gallery[dataset.views[split.gallery] == view]
        if embed_at_view:
            features = embed_at_view(probes, np.full(len(probes), view))
        assert features is not None
        nearest[:, view] = gallery[find_nearest(features, embed(gallery))]
        enrolled = np.isin(dataset.identities[probes], dataset.identities[gallery])
        enrolled &= len(set(dataset.identities[gallery])) > 1  # A single identity always matches.
        is_counted[:, view] = enrolled if split.skip_unenrolled else True
    is_correct = is_counted & (dataset.identities[nearest] == dataset.identities[probes][:, None])
    boundaries = np.cumsum([len(indices) for indices in split.probes.values()])[:-1]
    by_set = (np.split(column, boundaries) for column in (probes, nearest, is_correct, is_counted))
    return {name: Matches(*arrays) for name, *arrays in zip(split.probes, *by_set, strict=True)}


def match_by_view(
    distances: Float[np.ndarray, "probes gallery"],
    is_match: Bool[np.ndarray, "probes gallery"],
    gallery_views: Int[np.ndarray, " gallery"],
    view_count: int,
) -> Bool[np.ndarray, "probes views"]:
    """Returns whether a match is nearer than every non-match, in each gallery view."""
    is_correct = np.zeros((len(distances), view_count), bool)
    for view in np.unique(gallery_views):
        values, mask = (x[:, gallery_views == view] for x in (distances, is_match))
        genuine, impostor = (np.where(m, values, np.inf).min(axis=1) for m in (mask, ~mask))
        is_correct[:, view] = genuine < impostor
    return is_correct


def count_matches(dataset: Dataset, matches: Matches) -> MatchCounts:
    _, identities = np.unique(dataset.identities[matches.probes], return_inverse=True)
    view_count = len(dataset.view_names)
    totals = np.zeros((2, identities.max() + 1, view_count, view_count))
    for total, outcome in zip(totals, (matches.is_correct, matches.is_counted), strict=True):
        np.add.at(total, (identities, dataset.views[matches.probes]), outcome)
    return MatchCounts(*totals)


def score_identities(
    dataset: Dataset, matches: Matches, cells: Bool[np.ndarray, "views views"]
) -> IdentityScores:
    """Returns the per-identity terms of the mean rank-1 over `cells`, which have equal weight."""
    views, cell_sizes = dataset.views[matches.probes], np.zeros(cells.shape)
    np.add.at(cell_sizes, views, matches.is_counted)
    match_weights = matches.is_counted * (cells / np.maximum(cell_sizes, 1))[views]
    weights = match_weights.sum(axis=1)
    scores = 100 * (match_weights * matches.is_correct).sum(axis=1) / np.where(weights, weights, 1)
    return IdentityScores.from_probes(dataset, matches.probes, scores, weights)


def average_cells(table: np.ndarray, cells: np.ndarray) -> Any:
    """Returns the mean of the non-NaN `cells` of `table`, which has shape (..., views, views)."""
    is_valid = cells & ~np.isnan(table)
    count = is_valid.sum(axis=(-2, -1))
    return np.where(is_valid, table, 0).sum(axis=(-2, -1)) / np.where(count, count, np.nan)


def select_headline_cells(
    table: Float[np.ndarray, "views views"],
) -> Bool[np.ndarray, "views views"]:
    """Returns the mask of off-diagonal cells, or of the diagonal if all others are NaN."""
    off_diagonal = ~np.eye(len(table), dtype=bool)
    return off_diagonal if np.isfinite(table[off_diagonal]).any() else ~off_diagonal
