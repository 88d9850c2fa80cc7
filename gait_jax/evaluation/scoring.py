"""The public scorer: checks features and labels from any framework, and ranks them."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted
from numpy.typing import ArrayLike

from gait_jax.data import limits
from gait_jax.errors import UserError, add_error_context, find_nearest_name, wrap_read_errors
from gait_jax.evaluation.cross_view import average_cells, match_by_view
from gait_jax.evaluation.distances import convert_cosine_features, iterate_matrix_blocks
from gait_jax.evaluation.retrieval import (
    QueryScores,
    RecordLabels,
    concatenate_scores,
    create_match_ranker,
    map_distance_blocks,
)

_log = logging.getLogger(__name__)
_MAX_VIEWS = 1000
_CAMERA_ARRAYS, _VIEW_ARRAYS = (
    ["query_cameras", "gallery_cameras"],
    ["query_views", "gallery_views"],
)
_OPTION_ARRAYS = ["metric", "rerank", "rerank_k1", "rerank_k2", "rerank_lambda"]


def _convert_to_array(name: str, values: Any, dtype: type | None = None) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise UserError(f"{name} has masked entries. Remove those rows.")
    try:
        return np.asarray(values, dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name} cannot be read as an array: {error}") from None


def _parse_numbers(name: str, values: ArrayLike, shapes: Mapping[int, str]) -> np.ndarray:
    """Returns `values` as a finite array. `shapes` describes the layout of each allowed rank."""
    array = _convert_to_array(name, values)
    if array.ndim not in shapes or not array.size or not np.can_cast(array.dtype, np.float64):
        expected = " or ".join(shapes.values())
        raise UserError(
            f"{name} must be numbers of shape {expected}, not {array.dtype} {array.shape}."
        )
    with np.errstate(invalid="ignore"):  # The reductions of bfloat16 warn about NaN.
        is_finite = np.isfinite([array.min(), array.max()]).all()
    if not is_finite:
        row = next(index for index, row in enumerate(array) if not np.isfinite(row).all())
        raise UserError(f"{name} holds NaN or infinity, first in row {row}.")
    return array


def _parse_features(query: ArrayLike, gallery: ArrayLike, metric: Any) -> list[np.ndarray]:
    """Returns features of shape (rows, *parts, dim) whose Euclidean ranking is that of `metric`."""
    if not isinstance(metric, str) or metric not in ("euclidean", "cosine"):
        raise UserError(f"metric is {metric!r}, but must be 'euclidean' or 'cosine'.")
    shapes = {2: "(rows, features)", 3: "(rows, features, parts)"}
    arrays = [_parse_numbers("query", query, shapes), _parse_numbers("gallery", gallery, shapes)]
    sizes = [" × ".join(map(str, array.shape[1:])) for array in arrays]
    if sizes[0] != sizes[1]:
        raise UserError(f"query has {sizes[0]} features, but gallery has {sizes[1]}.")
    arrays = [x.astype(np.result_type(x, np.float32), copy=False).swapaxes(1, -1) for x in arrays]
    return convert_cosine_features(*arrays) if metric == "cosine" else arrays


def _parse_label(name: str, value: Any) -> Any:
    """Returns a Python string or number. Unlike NumPy's, these compare exactly across types."""
    label = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(label, bytes):
        return label.decode(errors="surrogateescape")
    if label is None or (isinstance(label, float) and math.isnan(label)):
        raise UserError(f"{name} holds NaN or None. Every row needs a label.")
    if not isinstance(label, str | Real):
        raise UserError(f"{name} holds {label!r}, but labels must be numbers or text.")
    if isinstance(label, float) and value + 1 == value:
        raise UserError(
            f"{name} holds the float {label}, which is too large to differ from adjacent "
            "integers. Store the labels as integers or text."
        )
    return label


def _parse_labels(name: str, values: Any, row_count: int) -> list[Any]:
    # NumPy would convert a list's elements to a common type, which can merge distinct labels.
    array = _convert_to_array(name, values, object if isinstance(values, list | tuple) else None)
    if array.shape not in ((row_count,), (row_count, 1), (1, row_count)):
        raise UserError(
            f"{name} must hold {row_count} labels, one per row, but has shape {array.shape}."
        )
    if array.dtype.kind in "iuU":
        return array.ravel().tolist()
    return [_parse_label(name, value) for value in array.ravel()]


class _Labels(NamedTuple):
    """The query and gallery labels of one kind, as indices into `names`."""

    query: np.ndarray
    gallery: np.ndarray
    names: list[Any]


def _encode_labels(kind: str, labels: tuple[Any, Any], row_counts: tuple[int, ...]) -> _Labels:
    names = f"query_{kind}", f"gallery_{kind}"
    if (labels[0] is None) != (labels[1] is None):
        raise UserError(f"Give both {names[0]} and {names[1]}, or neither.")
    query, gallery = map(_parse_labels, names, labels, row_counts)
    distinct = list(dict.fromkeys(query + gallery))
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise UserError(
            f"{names[0]} and {names[1]} mix text and numbers. They must both be text, or both be "
            "numbers."
        )
    distinct = natsorted(distinct) if kind == "views" else distinct
    codes = {label: code for code, label in enumerate(distinct)}
    query_codes, gallery_codes = (np.array([codes[x] for x in side]) for side in (query, gallery))
    return _Labels(query_codes, gallery_codes, distinct)


def _summarize_views(views: _Labels, is_correct: np.ndarray) -> dict[str, Any]:
    view_count = len(views.names)
    correct = np.zeros((view_count, view_count))
    np.add.at(correct, views.query, is_correct)
    probe_counts, gallery_counts = (np.bincount(x, minlength=view_count) for x in views[:2])
    counted = np.outer(probe_counts, gallery_counts > 0)
    table = 100 * correct / np.where(counted, counted, np.nan)
    return {
        "rank1_cross_view": float(average_cells(table, ~np.eye(view_count, dtype=bool))),
        "views": views.names,
        "cross_view": np.ma.masked_invalid(table).tolist(),
    }


def _score_blocks(
    map_blocks: Callable[[Callable[[slice, np.ndarray], Any]], Iterable[Any]],
    row_counts: tuple[int, ...],
    identity_labels: tuple[Any, Any],
    camera_labels: tuple[Any, Any],
    view_labels: tuple[Any, Any],
) -> dict[str, Any]:
    """`map_blocks` applies a function to each slice of the queries and a copy of its distances."""
    identities = _encode_labels("ids", identity_labels, row_counts)
    cameras, views = (
        _encode_labels(kind, pair, row_counts) if any(x is not None for x in pair) else None
        for kind, pair in (("cameras", camera_labels), ("views", view_labels))
    )
    if not np.isin(identities.query, identities.gallery).any():
        raise UserError("No query can be scored: none of query_ids is among gallery_ids.")
    if views and not 2 <= len(views.names) <= _MAX_VIEWS:
        raise UserError(
            f"The number of distinct query_views and gallery_views is {len(views.names)}, but a "
            f"cross-view table requires from 2 to {_MAX_VIEWS}."
        )
    rank_block = create_match_ranker(
        RecordLabels(identities.query, cameras.query if cameras else None),
        RecordLabels(identities.gallery, cameras.gallery if cameras else None),
    )

    def score_block(block: slice, distances: np.ndarray) -> tuple[QueryScores, np.ndarray | None]:
        is_correct = None
        if views:
            is_match = identities.query[block, None] == identities.gallery
            is_correct = match_by_view(distances, is_match, views.gallery, len(views.names))
        return rank_block(block, distances), is_correct

    block_scores, block_outcomes = zip(*map_blocks(score_block), strict=True)
    if not len((scores := concatenate_scores(block_scores)).query):
        raise UserError(
            "No query can be scored: by query_cameras and gallery_cameras, every match is from "
            "the camera of its query. Leave both out to score without the camera rule."
        )
    results: dict[str, Any] = {key: float(x.mean()) for key, x in scores.get_columns().items()}
    results |= {"scored_queries": len(scores.query), "cmc": scores.compute_cmc().tolist()}
    return results | (_summarize_views(views, np.concatenate(block_outcomes)) if views else {})


def score(
    query: ArrayLike,
    gallery: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    rerank: Any = False,
    *,
    metric: str = "euclidean",
    query_views: ArrayLike | None = None,
    gallery_views: ArrayLike | None = None,
) -> dict[str, Any]:
    """Returns re-identification metrics in percent.

    Args:
        query, gallery: Features of shape (N, D), or (N, C, parts) as in OpenGait. The distance
            between part features is the mean of the per-part distances.
        query_ids, gallery_ids: Numbers or text. No label has a special meaning. A query with no
            match is skipped.
        query_cameras, gallery_cameras: Gallery rows of a query's identity and camera are dropped.
        rerank: A boolean, or a mapping that changes any of `{"k1": 20, "k2": 6, "lambda": 0.3}`.
        metric: "euclidean" or "cosine".
        query_views, gallery_views: Each query is also matched against each gallery view alone,
            without the camera rule. A query with no match in a view is a miss there.

    Returns:
        `rank1`, `rank5`, `rank10`, `rank20`, and `cmc` for ranks 1 to 50; `map`, the mean precision
        at each match; `map_trapezoid`, Market-1501's original, which averages that with the
        precision just before; `minp`; and `scored_queries`. With views: `cross_view`, the rank-1 by
        query view and gallery view in the order of `views`, and `rank1_cross_view`, its mean
        without identical views.

    >>> score([[0.0], [9.0]], [[1.0], [2.0], [20.0]], ["ann", "bo"], ["ann", "cy", "bo"])["rank1"]
    50.0
    """
    queries, entries = _parse_features(query, gallery, metric)
    return _score_blocks(
        lambda function: map_distance_blocks(function, queries, entries, rerank),
        (len(queries), len(entries)),
        (query_ids, gallery_ids),
        (query_cameras, gallery_cameras),
        (query_views, gallery_views),
    )


def score_distances(
    distances: ArrayLike,
    query_ids: ArrayLike,
    gallery_ids: ArrayLike,
    query_cameras: ArrayLike | None = None,
    gallery_cameras: ArrayLike | None = None,
    *,
    query_views: ArrayLike | None = None,
    gallery_views: ArrayLike | None = None,
) -> dict[str, Any]:
    """Like `score`, for `distances` of shape (queries, gallery). Negate similarities first.

    The matrix is read in blocks and is not modified, so it can be memory-mapped.

    >>> score_distances([[1, 2], [3, 4]], ["ann", "bo"], ["ann", "bo"])["map"]
    75.0
    """
    matrix = _parse_numbers("distances", distances, {2: "(queries, gallery)"})
    return _score_blocks(
        lambda function: itertools.starmap(function, iterate_matrix_blocks(matrix)),
        matrix.shape,
        (query_ids, gallery_ids),
        (query_cameras, gallery_cameras),
        (query_views, gallery_views),
    )


def _parse_options(path: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns `metric` and `rerank` from scalar `arrays`. Any `rerank_*` enables re-ranking."""
    if name := next((name for name, array in arrays.items() if array.size != 1), None):
        raise UserError(f"{path}: {name} must be one value, but has shape {arrays[name].shape}.")
    values = {name: array.item() for name, array in arrays.items()}
    options: dict[str, Any] = {
        name: values.pop(name) for name in ("metric", "rerank") if name in values
    }
    if values and options.get("rerank", True) is True:
        options["rerank"] = {name.removeprefix("rerank_"): value for name, value in values.items()}
    return options


def read_arguments(path: Path) -> dict[str, Any]:
    """Reads the arguments of `score` or of `score_distances` from the .npz file at `path`."""
    hint = "Write it with numpy.savez, store text with dtype=str, and store no dict."
    with (
        path.open("rb") as file,
        wrap_read_errors(path, hint),
        np.lib.npyio.NpzFile(file) as archive,
    ):
        with add_error_context(path, "is too large"):
            assert archive.zip is not None
            size = sum(member.file_size for member in archive.zip.infolist())
            limits.require_byte_count(size, limits.MAX_FEATURE_BYTES)
        names = archive.files
        is_matrix = "distances" in names and "query" not in names
        required = ["distances"] if is_matrix else ["query", "gallery"]
        required += ["query_ids", "gallery_ids"]
        if missing := [name for name in required if name not in names]:
            raise UserError(f"{path} lacks {', '.join(missing)}. It holds: {', '.join(names)}.")
        supported = [*required, *_CAMERA_ARRAYS, *_VIEW_ARRAYS]
        options = [name for name in _OPTION_ARRAYS if name in names and not is_matrix]
        unused = [name for name in names if name not in supported + options]
        # Ignoring a misspelled camera array would drop the camera rule, and raise the scores.
        if cameras := [name for name in unused if "cam" in name.lower()]:
            expected = find_nearest_name(cameras[0], _CAMERA_ARRAYS)
            raise UserError(f"{path} holds {cameras[0]}; name it {expected}.")
        if unused:
            _log.warning("%s: these arrays are not used: %s.", path, ", ".join(unused))
        arguments = _parse_options(path, {name: archive[name] for name in options})
        return arguments | {name: archive[name] for name in supported if name in names}
