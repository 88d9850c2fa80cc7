"""CDDM's equations, and the baselines."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gait_jax.evaluation.distances import find_nearest
from gait_jax.features.span import Span
from gait_jax.methods import cddm, metric_learning
from gait_jax.methods.cddm import objective, solvers
from gait_jax.methods.learner import Pairs
from gait_jax.methods.metric_learning import closed_forms
from gait_jax.training.devices import Devices, unreplicate
from gait_jax.training.updates import create_initial_state

RNG = np.random.default_rng(0)
BASE_SETTINGS = {"name": "", "features": [{"kind": "lomo"}]}
SETTINGS = cddm.Settings(**BASE_SETTINGS)


def sample_normal(*shape):
    return jnp.asarray(RNG.normal(size=shape) / 2, jnp.float32)


SAME = jnp.asarray(np.arange(5)[:, None] == np.array([0, 0, 1, 2, 3, 4]))
PAIRS = Pairs(sample_normal(5, 7), sample_normal(6, 7), SAME)
POINT = objective.Point(
    sample_normal(5, 3),
    sample_normal(6, 3),
    sample_normal(3, 7),
    jnp.eye(3) + sample_normal(3, 3) / 3,
    abs(sample_normal(5, 6)) / 9,
    jnp.array(1.5),
)


def compute_reference_distances():
    zp, zg, _, w, _, _ = map(np.asarray, POINT)
    return np.array([[np.sum((w @ (p - g)) ** 2) for g in zg] for p in zp])


def test_objective_matches_reference():
    zp, zg, dictionary, w, beta, mu = map(np.asarray, POINT)
    x, z = np.vstack(PAIRS[:2]).T, np.vstack([zp, zg]).T
    total = np.sum((x - dictionary.T @ z) ** 2) + 0.2 * np.sum(z**2)
    total += 0.1 / 3 * np.sum((w - np.eye(3)) ** 2)
    for (i, j), d in np.ndenumerate(compute_reference_distances()):
        total += (
            beta[i, j] * np.logaddexp(0, 10 * (0.5 + (1 if SAME[i, j] else -1) * (d / mu - 1))) / 10
        )
    assert objective.compute_objective(POINT, PAIRS, SETTINGS) == pytest.approx(total, rel=1e-5)


def test_pair_weights_match_reference():
    d, same, hardness = compute_reference_distances(), np.asarray(SAME), np.zeros((5, 6))
    for i, j in zip(*np.nonzero(~same), strict=True):
        hardness[i, j] = np.clip(1 - (d[i, j] - d[i, same[i]].max()) / 1.5, 0, 1)
    expected = same / 6 + hardness / max(hardness.sum(), 6)
    chex.assert_trees_all_close(
        objective.compute_pair_weights(POINT, PAIRS, SETTINGS), expected, atol=1e-6
    )


@pytest.mark.parametrize("block", ["probe_codes", "gallery_codes"])
def test_code_updates_converge_to_stationary_point(block):
    solve = jax.jit(
        lambda p: p._replace(**{block: getattr(solvers, f"solve_{block}")(p, PAIRS, SETTINGS)})
    )
    compute_value_and_grad = jax.jit(
        jax.value_and_grad(lambda p: objective.compute_objective(p, PAIRS, SETTINGS))
    )
    point = POINT
    for _ in range(30):
        previous, point = point, solve(point)
        assert compute_value_and_grad(point)[0] <= compute_value_and_grad(previous)[0] + 1e-5
    assert (
        abs(getattr(compute_value_and_grad(point)[1], block)).max()
        < 0.01 * abs(getattr(compute_value_and_grad(POINT)[1], block)).max()
    )


def test_dual_dictionary_matches_coordinate_descent():
    codes = np.asarray(sample_normal(30, 6))
    x = codes @ (
        np.asarray(sample_normal(6, 9)) * np.linspace(0.1, 2, 6, dtype=np.float32)[:, None]
    )
    gram, expected = codes.T @ codes, np.zeros((6, 9))
    for k in list(range(6)) * 300:
        expected[k] += (codes.T @ x - gram @ expected)[k] / gram[k, k]
        expected[k] /= max(np.linalg.norm(expected[k]), 1)
    assert 0 < np.sum(np.linalg.norm(expected, axis=1) > 0.999) < 6
    chex.assert_trees_all_close(
        solvers.solve_dictionary_dual(jnp.asarray(x), jnp.asarray(codes)), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("curvature", "expected_point", "expected_step_size"), [(10, 0.8, 0.012), (200, 1, 0.009)]
)
def test_bold_driver_adapts_step_size(curvature, expected_point, expected_step_size):
    def compute_loss(w):
        return curvature * w**2

    optimizer, w = solvers.build_bold_driver(1), jnp.array(1.0)
    update, state = optimizer.update(
        jax.grad(compute_loss)(w),
        optimizer.init(w),
        w,
        value=compute_loss(w),
        value_fn=compute_loss,
    )
    assert (w + update, state) == pytest.approx((expected_point, expected_step_size))


def test_scatter_matches_sum_of_outer_products():
    a, b, weights = map(np.asarray, (*PAIRS[:2], POINT.weights))
    expected = sum(w * np.outer(a[i] - b[j], a[i] - b[j]) for (i, j), w in np.ndenumerate(weights))
    np.testing.assert_allclose(closed_forms.compute_scatter(a, b, weights), expected, atol=1e-5)


def create_noisy_features(kernel):
    """Returns 60 training and 60 test identities, with high noise variance along five axes."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(120, 1, 20)) + rng.normal(size=(120, 2, 20)) * ([4] * 5 + [0.3] * 15)
    x = np.concatenate([x, np.full((120, 2, 1), 30)], axis=2)
    x = (x / np.linalg.norm(x, axis=2, keepdims=True)).reshape(240, -1)
    y = Span.fit(x[:120] @ x[:120].T, kernel).project(x @ x[:120].T)
    return Pairs(y[:120:2], y[1:120:2], np.eye(60, dtype=bool)), y[120::2], y[121::2]


def test_kissme_and_xqda_match_inverse_covariances():
    pairs = Pairs(
        *(np.asarray(x, float)[:, :20] for x in create_noisy_features("linear")[0][:2]),
        np.eye(60, dtype=bool),
    )
    differences = pairs.probes[:, None] - pairs.gallery
    within_covariance, between_covariance = (
        differences[mask].T @ differences[mask] / mask.sum() for mask in (pairs.same, ~pairs.same)
    )
    metric = np.linalg.inv(within_covariance) - np.linalg.inv(between_covariance)
    for projection in (closed_forms.fit_kissme(pairs, 20), closed_forms.fit_xqda(pairs, 1e-12)):
        np.testing.assert_allclose(projection @ projection.T, metric, atol=0.01 * abs(metric).max())


def test_nfst_maps_each_training_identity_to_one_point():
    pairs, _, _ = create_noisy_features("rbf")
    pairs = Pairs(pairs.probes.astype(float), pairs.gallery.astype(float), pairs.same)
    projection = closed_forms.fit_nfst(pairs)
    d = cdist(pairs.probes @ projection, pairs.gallery @ projection)
    assert projection.shape[1] == 59
    assert d[pairs.same].max() < 1e-4 * d[~pairs.same].min()


@pytest.mark.parametrize(
    ("module", "overrides", "step_count"),
    [
        (cddm, {"atoms": 20, "code_ridge": 0.01}, 5),
        (metric_learning, {"metric": "mlapg"}, 60),
        (metric_learning, {"metric": "xqda", "ridge": 1e-5}, 0),
        (metric_learning, {"metric": "kissme", "dimensions": 20}, 0),
        (
            metric_learning,
            {"metric": "lfda", "kernel": "linear", "dimensions": 15, "ridge": 1e-5},
            0,
        ),
        (metric_learning, {"metric": "nfst", "kernel": "rbf"}, 0),
    ],
)
def test_learner_improves_rank1(module, overrides, step_count):
    settings, devices = module.Settings(**BASE_SETTINGS, **overrides), Devices(1)
    learner, (pairs, query, gallery) = (
        module.build(settings),
        create_noisy_features(settings.kernel),
    )
    state, *inputs = devices.replicate(
        (create_initial_state(learner.start(pairs), learner.updates), pairs, 0, 0)
    )
    step = devices.compile_step(learner.updates, lambda data, key, step: data)
    for _ in range(step_count):
        state, _ = step(state, *inputs)
    embeddings = (
        np.asarray(jax.jit(learner.embed)(unreplicate(state.variables), jnp.asarray(x)))
        for x in (query, gallery)
    )
    raw_accuracy, learned_accuracy = (
        np.mean(find_nearest(*pair) == np.arange(60)) for pair in ((query, gallery), embeddings)
    )
    assert learned_accuracy > raw_accuracy + 0.3
