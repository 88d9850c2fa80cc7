import json
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import gait_jax
from gait_jax.errors import UserError
from gait_jax.evaluation import distances
from gait_jax.main import main

# Synthetic features, and the scores that public toolkits compute for them.
ORACLE = Path(__file__).parent / "oracles/retrieval.npz"
ARRAYS = dict(np.load(ORACLE))
LABELS = {key: array for key, array in ARRAYS.items() if "_" in key}
EXPECTED = json.loads(ORACLE.with_suffix(".json").read_text())
RERANKED = EXPECTED.pop("reranked")


def assert_scores(scores, expected):
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("row_count", [1000, 7])
def test_score_matches_oracle_for_any_block_size(row_count, monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_PER_BLOCK", 1)
    monkeypatch.setattr(distances, "_MIN_BLOCK_ROWS", row_count)
    assert_scores(gait_jax.score(**ARRAYS), EXPECTED)
    assert_scores(gait_jax.score(**ARRAYS, rerank=True), RERANKED)


@pytest.mark.parametrize(("scale", "offset"), [(1e30, 0), (1e-30, 0), (1, 1e7)])
def test_score_is_invariant_to_scale_and_offset(scale, offset):
    transformed = {key: ARRAYS[key].astype(float) * scale + offset for key in ("query", "gallery")}
    assert_scores(gait_jax.score(**ARRAYS | transformed), EXPECTED)


def test_score_accepts_text_labels():
    text_labels = {k: [f"人{label}" for label in v] for k, v in ARRAYS.items() if "_" in k}
    text_labels["query_ids"] = np.char.encode(text_labels["query_ids"], "utf-8")
    assert_scores(gait_jax.score(**ARRAYS | text_labels), EXPECTED)


def compute_trapezoid_ap(precisions):
    """Returns Market-1501's AP: the mean precision at each match and at the preceding rank."""
    ranks = [
        round(match_number / precision) for match_number, precision in enumerate(precisions, 1)
    ]
    previous_precisions = [
        match_number / (rank - 1) if rank > 1 else 1 for match_number, rank in enumerate(ranks)
    ]
    return np.mean([precisions, previous_precisions])


@given(st.integers(0, 1000))
def test_score_matches_reference_ranking_with_ties(seed):
    rng = np.random.default_rng(seed)
    features, (identities, cameras) = rng.integers(3, size=(40, 3)), rng.integers(4, size=(2, 40))
    precisions = []
    for q in range(10):
        candidates = [
            g for g in range(10, 40) if (identities[g], cameras[g]) != (identities[q], cameras[q])
        ]
        ranked = sorted(
            (sum((features[g] - features[q]) ** 2), identities[g] == identities[q])
            for g in candidates
        )
        if ranks := [rank for rank, (_, is_match) in enumerate(ranked, 1) if is_match]:
            precisions.append([match_number / rank for match_number, rank in enumerate(ranks, 1)])
    expected = {
        "rank1": 100 * np.mean([values[0] == 1 for values in precisions]),
        "map": 100 * np.mean([np.mean(values) for values in precisions]),
        "map_trapezoid": 100 * np.mean([compute_trapezoid_ap(values) for values in precisions]),
        "minp": 100 * np.mean([values[-1] for values in precisions]),
        "scored_queries": len(precisions),
    }
    halves = [half for array in (features, identities, cameras) for half in np.split(array, [10])]
    assert_scores(gait_jax.score(*halves), expected)


@given(st.integers(0, 1000))
def test_score_is_invariant_to_row_order_and_label_values(seed):
    rng, permuted = np.random.default_rng(seed), {}
    label_map = rng.permutation(ARRAYS["gallery_ids"].max() + ARRAYS["query_ids"].max() + 2)
    for side in ("query", "gallery"):
        order = rng.permutation(len(ARRAYS[side]))
        permuted |= {key: array[order] for key, array in ARRAYS.items() if key.startswith(side)}
        permuted[f"{side}_ids"] = label_map[permuted[f"{side}_ids"]]
    assert_scores(gait_jax.score(**permuted), EXPECTED)


def test_single_camera_raises_unless_cameras_are_omitted():
    arrays = [[0.0], [9.0]], [[1.0], [2.0], [20.0]], [1, 2], [1, 3, 2]
    with pytest.raises(UserError, match=r"camera of its query\. Leave both out"):
        gait_jax.score(*arrays, [0, 0], [0, 0, 0])
    assert_scores(gait_jax.score(*arrays), {"rank1": 50, "map": 100 * (1 + 1 / 3) / 2})


@pytest.mark.parametrize("rerank", [False, True])
def test_score_memory_is_linear_in_row_count(rerank, monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_PER_BLOCK", 2**16)
    monkeypatch.setattr(distances, "_MIN_BLOCK_ROWS", 1)

    def measure_peak_memory(row_count):
        features = np.random.default_rng(0).normal(size=(2, row_count, 4))
        arguments = *features, np.arange(row_count), np.arange(row_count)
        gait_jax.score(*arguments, rerank=rerank)  # Compiles.
        tracemalloc.start()
        try:
            gait_jax.score(*arguments, rerank=rerank)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    large_peak_bytes = measure_peak_memory(3000)
    assert large_peak_bytes < 4.5 * measure_peak_memory(750)
    assert large_peak_bytes < 3000**2 * 4  # The distances alone, as float32.


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("row_count", [2, 40])
def test_identical_features_score_zero_rank1(row_count, rerank):
    features = np.ones((row_count, 4))
    assert (
        gait_jax.score(features, features, range(row_count), range(row_count), rerank=rerank)[
            "rank1"
        ]
        == 0
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"gallery": ARRAYS["gallery"] * np.nan}, "gallery holds NaN"),
        ({"query": ARRAYS["query"][:, 1:]}, "query has"),
        ({"query": ARRAYS["query"][0]}, "query must be numbers of shape"),
        ({"gallery_ids": ARRAYS["gallery_ids"][1:]}, "gallery_ids must hold"),
        ({"query_ids": ARRAYS["query_ids"] + 10**6}, "none of query_ids"),
        ({"query_ids": ARRAYS["query_ids"].astype(str)}, "both be text"),
        ({"query_cameras": None}, "or neither"),
        ({"query_views": ARRAYS["query_cameras"]}, "both query_views and gallery_views"),
        ({f"{k}_views": 0 * ARRAYS[f"{k}_ids"] for k in ("query", "gallery")}, "from 2 to"),
        ({"query": ARRAYS["query"][..., None]}, "× 1 features, but gallery has"),
        ({"metric": "cos"}, "metric is 'cos'"),
    ],
)
def test_invalid_array_error_names_argument(overrides, message):
    with pytest.raises(UserError, match=message):
        gait_jax.score(**ARRAYS | overrides)


def test_score_command_prints_metrics_and_rejects_invalid_files(tmp_path, capsys):
    assert main(["score", str(ORACLE), "--json", "--rerank"]) == 0
    assert_scores(json.loads(capsys.readouterr().out), RERANKED)

    file = tmp_path / "features.npz"
    for overrides, message in [
        ({"query_ids": ARRAYS["query_ids"].astype(object)}, "dtype=str"),
        ({"query_cams": ARRAYS["query_cameras"]}, "name it query_cameras"),
        ({"rerank_k1": [1, 2]}, "rerank_k1 must be one value"),
    ]:
        np.savez(file, **ARRAYS | overrides)
        assert main(["score", str(file)]) == 2
        assert message in capsys.readouterr().err


def compute_part_distances(query, gallery, metric):
    """Returns the mean per-part distances between features of shape (rows, features, parts)."""

    def compute_distance(x, y):
        if metric == "euclidean":
            return np.linalg.norm(x - y)
        return 1 - x @ y / max(np.linalg.norm(x) * np.linalg.norm(y), 1e-12)

    return np.array(
        [[np.mean(list(map(compute_distance, q.T, g.T))) for g in gallery] for q in query]
    )


def create_labels(rng):
    """Returns labels for 12 queries and 30 gallery rows. No gallery row has the view 180."""
    return {
        "query_ids": rng.integers(6, size=12),
        "gallery_ids": rng.integers(5, size=30),
        "query_views": np.resize([180, 90, 18], 12),
        "gallery_views": np.resize([90, 18], 30),
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("block_size", [1000, 2**22])
def test_score_distances_matches_oracle_and_leaves_matrix_unchanged(dtype, block_size, monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_PER_BLOCK", block_size)
    matrix = cdist(ARRAYS["query"], ARRAYS["gallery"]).astype(dtype)
    matrix.flags.writeable = False
    assert_scores(gait_jax.score_distances(matrix, **LABELS), EXPECTED)


def test_score_distances_keeps_float64_precision():
    assert gait_jax.score_distances([[1, 1 + 1e-12]], [0], [0, 1])["rank1"] == 100


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(4))
def test_part_features_rank_by_mean_part_distance(metric, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(42, 5, 3)) * rng.uniform(0.1, 10, (42, 1, 3))
    features[::4, :, 1] = 0
    query, gallery, labels = features[:12], features[12:], create_labels(rng)
    expected = gait_jax.score_distances(compute_part_distances(query, gallery, metric), **labels)
    assert gait_jax.score(query, gallery, **labels, metric=metric) == expected


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_cosine_equals_euclidean_on_unit_features(scale, rerank):
    sides = {key: ARRAYS[key] for key in ("query", "gallery")}
    normalized = {key: x / np.linalg.norm(x, axis=1, keepdims=True) for key, x in sides.items()}
    scaled = {key: np.float32(x * scale) for key, x in sides.items()}
    expected = gait_jax.score(**normalized, **LABELS, rerank=rerank)
    del expected["cmc"]
    assert_scores(gait_jax.score(**scaled, **LABELS, rerank=rerank, metric="cosine"), expected)


@given(st.integers(0, 1000))
def test_cross_view_table_matches_reference_search_with_ties(seed):
    rng = np.random.default_rng(seed)
    matrix, labels = rng.integers(20, size=(12, 30)), create_labels(rng)
    is_match = labels["query_ids"][:, None] == labels["gallery_ids"]
    table = np.zeros((3, 2))
    for (row, query_view), (column, view) in product(enumerate([18, 90, 180]), enumerate([18, 90])):
        gallery = np.flatnonzero(labels["gallery_views"] == view)
        for q in np.flatnonzero(labels["query_views"] == query_view):
            table[row, column] += 25 * min((matrix[q, g], is_match[q, g]) for g in gallery)[1]
    scores = gait_jax.score_distances(matrix, **labels)
    assert scores["views"] == [18, 90, 180]
    assert scores["cross_view"] == [[*row, None] for row in table.tolist()]
    assert scores["rank1_cross_view"] == pytest.approx((table.sum() - table.trace()) / 4)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_score_distances_does_not_copy_matrix(dtype, monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_PER_BLOCK", 2**14)
    matrix = np.random.default_rng(0).integers(256, size=(2000, 2000)).astype(dtype)
    identities, views = np.arange(2000), np.arange(2000) % 3
    tracemalloc.start()
    try:
        gait_jax.score_distances(
            matrix, identities, identities, query_views=views, gallery_views=views
        )
        assert tracemalloc.get_traced_memory()[1] < matrix.size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[0, 1], [np.nan, 1]], "distances holds NaN or infinity, first in row 1"),
        ([0, 1], r"shape \(queries, gallery\)"),
        ([[0, 1]], "query_ids must hold 1 labels"),
    ],
)
def test_invalid_distances_are_rejected(matrix, message):
    with pytest.raises(UserError, match=message):
        gait_jax.score_distances(matrix, [0, 1], [0, 1])


def test_score_command_reads_parts_views_and_options(tmp_path, capsys):
    def run_command(*options):
        assert main(["score", str(file), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    file, rng = tmp_path / "features.npz", np.random.default_rng(0)
    arrays = {"query": rng.normal(size=(12, 5, 3)), "gallery": rng.normal(size=(30, 5, 3))}
    arrays |= create_labels(rng)
    np.savez(file, **arrays, metric="cosine", rerank_k1=5, rerank_lambda=0.5)
    rerank = {"k1": 5, "lambda": 0.5}
    assert run_command() == gait_jax.score(**arrays, metric="cosine", rerank=rerank)
    expected = gait_jax.score(**arrays, rerank=rerank)
    assert run_command("--metric", "euclidean", "--rerank") == expected
    assert main(["score", str(file), "--metric", "euclidean"]) == 0
    cells = [f"{value:.1f}" for value in expected["cross_view"][2][:2]]
    assert capsys.readouterr().out.splitlines()[-1].split() == ["180", *cells]

    np.savez(file, distances=cdist(ARRAYS["query"], ARRAYS["gallery"]), **LABELS)
    assert_scores(run_command(), EXPECTED)
    assert main(["score", str(file), "--rerank"]) == 2
    assert "require features" in capsys.readouterr().err
