import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gait_jax
from gait_jax.data.dataset import Split
from gait_jax.data.protocols import GALLERY, Roles, create_split
from gait_jax.errors import UserError
from gait_jax.evaluation import cross_view, distances, evaluator
from gait_jax.evaluation.bootstrap import (
    IdentityScores,
    compute_paired_interval,
    draw_resample_weights,
)
from gait_jax.evaluation.cross_view_evaluator import evaluate_cross_view
from gait_jax.evaluation.evaluator import EmbeddedSplit, EvaluationSettings, MatchingRule
from gait_jax.evaluation.retrieval_evaluator import evaluate_retrieval
from gait_jax.evaluation.translation import compute_pixel_errors
from tests.samples import create_random_dataset, render_walker_masks

DATASET = create_random_dataset([6] * 12)
SUBSETS = [GALLERY if label.sequence == "s0" else "nm" for label in DATASET.labels]
ROLES = Roles({"p0", "p1", "p2", "p10"}, ("nm",), SUBSETS)
PROTOCOL = create_split(DATASET.labels, ROLES)


def evaluate_embedding(protocol, *embed_functions):
    embedded = EmbeddedSplit(protocol, embed_functions[0], {"only": MatchingRule(*embed_functions)})
    return evaluate_cross_view(DATASET, [embedded], EvaluationSettings())


def test_find_nearest_is_exact_in_blocks_with_large_offset(monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_PER_BLOCK", 100)
    monkeypatch.setattr(distances, "_MIN_BLOCK_ROWS", 1)
    queries, gallery = 1000 + np.random.default_rng(0).random((2, 23, 5), np.float32)
    expected = [np.linalg.norm(gallery - query, axis=1).argmin() for query in queries]
    np.testing.assert_array_equal(distances.find_nearest(queries, gallery), expected)


@given(st.integers(0, 1000))
def test_cross_view_table_matches_brute_force_search(seed):
    features = np.random.default_rng(seed).normal(size=(72, 2)) + DATASET.identities[:, None]
    table = np.zeros((2, 2))
    for probe_view, gallery_view in np.ndindex(2, 2):
        gallery = [index for index in PROTOCOL.gallery if DATASET.views[index] == gallery_view]
        probes = [index for index in PROTOCOL.probes["nm"] if DATASET.views[index] == probe_view]
        for probe in probes:
            nearest = min(
                gallery, key=lambda index, x=features[probe]: np.linalg.norm(features[index] - x)
            )
            table[probe_view, gallery_view] += 100 * (
                DATASET.identities[nearest] == DATASET.identities[probe]
            )
        table[probe_view, gallery_view] /= len(probes)
    metrics, intervals, _, details, *_ = evaluate_embedding(PROTOCOL, features.__getitem__)
    np.testing.assert_allclose(details["tables"]["nm"], table)
    assert metrics["rank1/nm"] == pytest.approx((table[0, 1] + table[1, 0]) / 2, abs=0.006)
    assert metrics["rank1/nm_with_identical"] == pytest.approx(table.mean(), abs=0.006)
    assert intervals["rank1/nm"][0] <= metrics["rank1/nm"] <= intervals["rank1/nm"][1]


def test_identical_features_score_chance_level():
    assert (
        evaluate_embedding(PROTOCOL, lambda indices: np.ones((len(indices), 3))).metrics["rank1/nm"]
        == 100 / 8
    )


def test_probes_are_embedded_at_each_gallery_view():
    def embed_at_view(indices, views):
        return (DATASET.identities[indices] + 50.0 * views)[:, None]

    def embed_at_source_view(indices):
        return embed_at_view(indices, DATASET.views[indices])

    assert evaluate_embedding(PROTOCOL, embed_at_source_view).metrics["rank1/nm"] == 100 / 8
    assert (
        evaluate_embedding(PROTOCOL, embed_at_source_view, embed_at_view).metrics["rank1/nm"] == 100
    )


@pytest.mark.parametrize(("skip_unenrolled", "expected"), [(True, 100), (False, 87.5)])
def test_unenrolled_probe_is_skipped_or_counted_as_miss(skip_unenrolled, expected):
    protocol = PROTOCOL._replace(gallery=PROTOCOL.gallery[2:], skip_unenrolled=skip_unenrolled)
    assert (
        evaluate_embedding(
            protocol, lambda indices: 1.0 * DATASET.identities[indices, None]
        ).metrics["rank1/nm"]
        == expected
    )


def test_holdout_excludes_test_identities():
    def get_identities(indices):
        return {DATASET.labels[index].person for index in indices}

    protocol = create_split(DATASET.labels, ROLES, holdout=2)
    assert get_identities(protocol.train) == {"p0", "p1"}
    assert (
        get_identities(protocol.gallery) == get_identities(protocol.probes["nm"]) == {"p2", "p10"}
    )
    with pytest.raises(UserError, match="only 4 identities"):
        create_split(DATASET.labels, ROLES, holdout=4)


def test_pixel_errors_match_expected_l1():
    def read_images(indices):
        return DATASET.templates[indices, ..., None] / 255

    errors = compute_pixel_errors(
        DATASET, PROTOCOL, read_images, lambda indices, views: read_images(indices ^ 1) + 0.01
    )
    probes = PROTOCOL.probes["nm"]
    assert errors["l1/nm_generated"] == pytest.approx(1)
    expected = 100 * abs(read_images(probes) - read_images(probes ^ 1)).mean()
    assert errors["l1/nm_input"] == pytest.approx(expected, abs=1e-3)
    assert 1 < errors["l1/nm_view_mean"] < errors["l1/nm_input"]


def test_training_identities_are_rejected_under_other_dataset_name(tmp_path):
    root, workdir = tmp_path / "set", tmp_path / "run"
    for identity in (1, 2, 75, 76):
        for frame_count, sequence in enumerate(("nm-01", "nm-05"), 1):
            (directory := root / f"{identity:03d}" / sequence / "090").mkdir(parents=True)
            (directory / "090.pkl").write_bytes(
                pickle.dumps(render_walker_masks(identity, frames=frame_count))
            )
    overrides = {"data.test_fraction": 0.99}
    gait_jax.run("raw_gei_casia_b", root, workdir, overrides)
    with pytest.raises(UserError, match=r"such as 001.*was trained on"):
        gait_jax.evaluate(workdir, "folders", root)
    start_from_overrides = overrides | {"data.name": "folders", "start_from": str(workdir)}
    with pytest.raises(UserError, match="was trained on"):
        gait_jax.run("raw_gei_casia_b", root, tmp_path / "again", start_from_overrides)


def create_features(seed, noise=1.0):
    return (
        noise * np.random.default_rng(seed).normal(size=(72, 1, 2))
        + DATASET.identities[:, None, None]
    )


def evaluate_splits(features, *splits):
    embedded = [EmbeddedSplit(split, features.__getitem__, {}) for split in splits]
    return evaluate_retrieval(DATASET, embedded, EvaluationSettings())


def create_two_camera_split(start, stop=72):
    indices = np.arange(start, stop)
    return Split(np.arange(start), indices[1::2], {"query": indices[::2]}, camera_rule=True)


@pytest.mark.parametrize("seed", range(4))
def test_identity_scores_average_to_each_metric(seed):
    features = create_features(seed)
    probes = np.random.default_rng(seed).choice(PROTOCOL.probes["nm"], 20, replace=False)
    unbalanced = PROTOCOL._replace(
        probes={"nm": probes}, gallery=PROTOCOL.gallery[1:], skip_unenrolled=True
    )
    for evaluation in (
        evaluate_embedding(unbalanced, features.__getitem__),
        evaluate_splits(features, create_two_camera_split(12), create_two_camera_split(30)),
    ):
        assert evaluation.details["identity_scores"].keys() == evaluation.intervals.keys()
        for key, entry in evaluation.details["identity_scores"].items():
            mean = np.average(entry["scores"], weights=entry["weights"])
            assert mean == pytest.approx(evaluation.metrics[key], abs=0.006)


def test_paired_interval_matches_resampled_cross_view_tables():
    def resample_rank1(features):
        (matches,) = cross_view.match_probes(DATASET, PROTOCOL, features.__getitem__).values()
        tables = cross_view.count_matches(DATASET, matches).compute_table(draw_resample_weights(8))
        return (tables[:, 0, 1] + tables[:, 1, 0]) / 2

    def score_identities(features):
        details = evaluate_embedding(PROTOCOL, features.__getitem__).details
        return IdentityScores(**details["identity_scores"]["rank1/nm"])

    features = [create_features(0, 0.3), create_features(1, 0.3), create_features(2)]
    first, second, baseline = map(resample_rank1, features)
    expected = np.percentile((first + second) / 2 - baseline, [2.5, 97.5])
    *runs, baseline_run = map(score_identities, features)
    assert compute_paired_interval(runs, [baseline_run]) == pytest.approx(expected, abs=0.006)
    assert compute_paired_interval(runs, runs) == (0, 0)
    assert compute_paired_interval(runs, [baseline_run._replace(weights=[2] * 8)]) is None


def test_two_camera_split_is_scored_in_both_directions():
    features, split = create_features(0), create_two_camera_split(12)
    metrics = evaluate_splits(features, split).metrics
    forward, reverse = (
        gait_jax.score(features[q, 0], features[g, 0], DATASET.identities[q], DATASET.identities[g])
        for q, g in itertools.permutations([split.probe_indices, split.gallery])
    )
    assert forward["map"] != reverse["map"]
    for key in ("rank1", "rank5", "map"):
        actual = [metrics[key + suffix] for suffix in ("", "_reverse", "_bidirectional")]
        expected = forward[key], reverse[key], (forward[key] + reverse[key]) / 2
        assert actual == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("gallery", [np.arange(1, 72, 2), np.arange(12, 72)])
def test_distractors_or_mixed_cameras_are_scored_in_one_direction(gallery):
    split = create_two_camera_split(12)._replace(gallery=gallery)
    assert "rank1_reverse" not in evaluate_splits(create_features(0), split).metrics


def test_select_failures_takes_each_view_in_turn(monkeypatch):
    monkeypatch.setattr(evaluator, "_MAX_FAILURES", 3)
    errors, views = np.array([1, 7, 9, 8, 0]), np.array([1, 0, 0, 0, 2])
    assert evaluator.select_failures(errors, views).tolist() == [2, 3, 0]


def test_failures_list_mismatched_probe_with_false_and_true_match():
    def list_failures(evaluation):
        (rows,) = evaluation.examples.values()
        return [row for row in rows if row[0].outcome == "failed_probe"]

    features, probe = create_features(0, 0.01), 32  # It has identity p5 and view v0.
    assert not list_failures(evaluate_embedding(PROTOCOL, features.__getitem__))
    features[probe] = features[42]  # Identity p7.
    (gait_row,) = list_failures(evaluate_embedding(PROTOCOL, features.__getitem__))
    (image_row,) = list_failures(evaluate_splits(features, create_two_camera_split(30, 48)))
    for row in (gait_row, image_row):
        labels = [DATASET.labels[example.record_index] for example in row]
        assert row[0].record_index == probe
        assert (row[1].outcome, labels[1].person, labels[1].view) == ("false_match", "p7", "v1")
        assert (row[-1].outcome, labels[-1].person, labels[-1].view) == ("true_match", "p5", "v1")
    assert gait_row[0].caption == "fails in 1 of 1 gallery views"
    assert image_row[-1].caption == "rank 7"
