"""The ranks of each query's true matches, and the retrieval metrics computed from them."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int

from gait_jax.evaluation.distances import Features, iterate_distance_blocks, lift_features
from gait_jax.evaluation.reranking import create_reranker, parse_rerank

RANKS = (1, 5, 10, 20)
CMC_LENGTH = 50
_WORKER_COUNT = 2


class RecordLabels(NamedTuple):
    """Each record's identity and camera, as integers. Without `cameras`, no match is dropped."""

    identities: Int[np.ndarray, " rows"]
    cameras: Int[np.ndarray, " rows"] | None


class QueryScores(NamedTuple):
    """One entry per query with a match. `first` is the 1-based rank of its first match."""

    query: np.ndarray
    first: np.ndarray
    map: np.ndarray
    map_trapezoid: np.ndarray
    minp: np.ndarray

    def get_columns(self) -> dict[str, np.ndarray]:
        """Returns the per-query values of each metric, in percent."""
        fractions = {f"rank{k}": self.first <= k for k in RANKS}
        fractions |= {name: getattr(self, name) for name in ("map", "map_trapezoid", "minp")}
        return {name: 100.0 * values for name, values in fractions.items()}

    def compute_cmc(self) -> np.ndarray:
        return 100 * (self.first[:, None] <= np.arange(1, CMC_LENGTH + 1)).mean(axis=0)


def _concatenate_ranges(counts: np.ndarray) -> np.ndarray:
    """Returns the concatenation of range(count) for each of `counts`."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _count_less_equal(
    sorted_rows: np.ndarray, row_indices: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Counts the entries <= `values` in `sorted_rows[row_indices]`, by binary search."""
    width, counts = sorted_rows.shape[1], np.zeros(len(row_indices), int)
    for bit in reversed(range(width.bit_length())):
        candidates = np.minimum(counts + (1 << bit), width)
        counts = np.where(sorted_rows[row_indices, candidates - 1] <= values, candidates, counts)
    return counts


def _compute_query_scores(queries: np.ndarray, preceding_non_matches: np.ndarray) -> QueryScores:
    """Scores one (query, number of higher-ranked non-matches) pair per match, sorted by query."""
    order = np.lexsort((preceding_non_matches, queries))
    preceding_non_matches = preceding_non_matches[order]
    query, starts, counts = np.unique(queries, return_index=True, return_counts=True)
    match_number = _concatenate_ranges(counts) + 1
    rank = preceding_non_matches + match_number
    precision = match_number / rank
    previous_precision = np.where(rank > 1, (match_number - 1) / np.maximum(rank - 1, 1), 1)
    ap = np.add.reduceat(precision, starts) / counts
    trapezoid_ap = np.add.reduceat((precision + previous_precision) / 2, starts) / counts
    return QueryScores(query, rank[starts], ap, trapezoid_ap, precision[starts + counts - 1])


def create_match_ranker(
    query_labels: RecordLabels, gallery_labels: RecordLabels
) -> Callable[[slice, np.ndarray], QueryScores]:
    """Returns a function that scores a slice of the queries, and overwrites their distances.

    Gallery records with both a query's identity and its camera are excluded. Only the ranks of
    matches are needed, so non-match distances are sorted without their indices, which is several
    times faster. In a tie, a match ranks after the non-match.
    """
    identity_order = np.argsort(gallery_labels.identities, kind="stable")
    starts, ends = (
        np.searchsorted(gallery_labels.identities[identity_order], query_labels.identities, side)
        for side in ("left", "right")
    )

    def score_block(block: slice, distances: np.ndarray) -> QueryScores:
        counts = (ends - starts)[block]
        row_indices = np.repeat(np.arange(len(counts)), counts)
        positions = starts[block][row_indices] + _concatenate_ranges(counts)
        column_indices = identity_order[positions]
        match_distances = distances[row_indices, column_indices]
        distances[row_indices, column_indices] = np.inf
        distances.sort(axis=1)
        if query_labels.cameras is not None and gallery_labels.cameras is not None:
            query_cameras = query_labels.cameras[block][row_indices]
            is_kept = query_cameras != gallery_labels.cameras[column_indices]
            row_indices, match_distances = row_indices[is_kept], match_distances[is_kept]
        preceding_non_matches = _count_less_equal(distances, row_indices, match_distances)
        return _compute_query_scores(block.start + row_indices, preceding_non_matches)

    return score_block


def concatenate_scores(block_scores: Iterable[QueryScores]) -> QueryScores:
    return QueryScores(*map(np.concatenate, zip(*block_scores, strict=True)))


def map_distance_blocks[T](
    function: Callable[[slice, np.ndarray], T], queries: Features, gallery: Features, rerank: Any
) -> list[T]:
    """Calls `function`, in threads, on each slice of `queries` and a copy of its distances.

    `rerank` is passed to `parse_rerank`.
    """
    parameters = parse_rerank(rerank)
    queries, gallery = lift_features(queries, gallery)
    rerank_block = create_reranker(queries, gallery, parameters) if parameters else None

    def process_block(block: slice, device_distances: Array) -> T:
        distances = np.array(device_distances)[: block.stop - block.start]
        if rerank_block:
            rerank_block(block, distances)
        return function(block, distances)

    # Processing one block overlaps with multiplying the next. Waiting bounds the blocks in memory.
    results, pending = [], deque[Future[T]]()
    with ThreadPoolExecutor(_WORKER_COUNT) as pool:
        for block in iterate_distance_blocks(queries, gallery):
            pending.append(pool.submit(process_block, *block))
            if len(pending) >= _WORKER_COUNT:
                results.append(pending.popleft().result())
        return results + [future.result() for future in pending]


def rank_matches(
    queries: Features,
    gallery: Features,
    query_labels: RecordLabels,
    gallery_labels: RecordLabels,
    rerank: Any = False,
) -> QueryScores:
    """Scores each query, excluding `gallery` records with both its identity and its camera."""
    score_block = create_match_ranker(query_labels, gallery_labels)
    return concatenate_scores(map_distance_blocks(score_block, queries, gallery, rerank))
