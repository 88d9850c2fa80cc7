"""The losses, optimizer and layers of Bag of Tricks and OSNet."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gait_jax
from gait_jax.data.inputs.images import ImageInput
from gait_jax.data.sampling import Batch
from gait_jax.errors import UserError
from gait_jax.methods import identity_network
from gait_jax.methods.method import Task
from gait_jax.nn import resnet
from gait_jax.nn.convolution import Conv
from gait_jax.nn.layers import DEVICE_AXIS, BatchNorm
from gait_jax.storage import read_json
from gait_jax.training.updates import compose, create_initial_state
from tests.test_appearance_networks import write_crop_dataset, write_random_weights

RNG = np.random.default_rng(0)
IMAGES, IDENTITIES = RNG.random((4, 2, 2, 3), np.float32), np.array([2, 2, 0, 0])


class LinearNetwork(nn.Module):
    train: bool

    @nn.compact
    def __call__(self, images):
        pooled = nn.Dense(5, name="trunk")(images.reshape(len(images), -1))
        return pooled, BatchNorm(self.train, name="neck")(pooled)


def build_linear_method(per_identity=2, **settings):
    settings = identity_network.IdentitySettings(name="linear", **settings)
    task = Task((2, 2), 3, [], per_identity, 2, 3, ImageInput((2, 2)))
    return identity_network.create_identity_method(LinearNetwork(train=True), settings, task)


@pytest.fixture(scope="module")
def training_history():
    """The parameters before and after each of two steps on two devices, and the first metrics."""
    method = build_linear_method(triplet_weight=2, center_weight=0.01, classifier_only=0.5)
    state = jax.jit(lambda: create_initial_state(method.init(jax.random.key(0)), method.updates))()
    shards = Batch(IMAGES.reshape(2, 2, 2, 2, 3), IDENTITIES.reshape(2, 2), *[np.zeros(2)] * 4)
    step = jax.jit(jax.vmap(compose(method.updates), (None, 0, None), axis_name=DEVICE_AXIS))
    states, metrics = [jax.device_get(state)], []
    for _ in range(2):
        outputs = jax.device_get(step(states[-1], shards, jax.random.key(0)))
        state, step_metrics = jax.tree.map(lambda x: x[0], outputs)
        states.append(state)
        metrics.append(step_metrics)
    return [{n: v["params"] for n, v in state.variables.items()} for state in states], metrics[0]


def compute_pooled_features(params):
    trunk = params["network"]["trunk"]
    return IMAGES.reshape(4, -1) @ trunk["kernel"] + trunk["bias"]


def test_loss_terms_match_literal_formulas(training_history):
    (params, *_), metrics = training_history
    pooled, classifier = compute_pooled_features(params), params["classifier"]
    logits = (pooled - pooled.mean(0)) / np.sqrt(pooled.var(0) + 1e-5) @ classifier["kernel"][0]
    terms = []
    for features, row, identity in zip(pooled, logits, IDENTITIES, strict=True):
        targets = 0.1 / 3 + 0.9 * (np.arange(3) == identity)
        distances, is_match = np.linalg.norm(pooled - features, axis=1), identity == IDENTITIES
        terms.append(
            [
                -targets @ np.log(np.exp(row) / np.exp(row).sum()),
                max(distances[is_match].max() - distances[~is_match].min() + 0.3, 0),
                np.sum((features - classifier["centers"][identity]) ** 2),
            ]
        )
    expected = np.mean(terms, axis=0)
    actual = [metrics[f"train/{name}"] for name in ("identity", "triplet", "center", "loss")]
    np.testing.assert_allclose(actual, [*expected, expected @ [1, 2, 0.01]], rtol=1e-4)


def test_step_reports_spread_for_collapse_check(training_history):
    (params, *_), metrics = training_history
    pooled = compute_pooled_features(params)
    features = (pooled - pooled.mean(0)) / np.sqrt(pooled.var(0) + 1e-5)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    assert metrics["train/spread"] == pytest.approx(features.var(0).sum() ** 0.5, rel=1e-4)


def test_centers_move_at_unweighted_learning_rate(training_history):
    (before, after, _), _ = training_history
    expected = before["classifier"]["centers"].copy()
    for features, identity in zip(compute_pooled_features(before), IDENTITIES, strict=True):
        expected[identity] += 0.5 * 2 * (features - before["classifier"]["centers"][identity]) / 4
    np.testing.assert_allclose(after["classifier"]["centers"], expected, atol=1e-5)


def test_network_is_fixed_at_first_and_neck_has_no_shift(training_history):
    (initial, first, second), _ = training_history
    chex.assert_trees_all_equal(initial["network"], first["network"])
    assert (initial["classifier"]["kernel"] != first["classifier"]["kernel"]).all()
    neck = second["network"]["neck"]["BatchNorm_0"]
    assert (neck["scale"] != 1).all()
    assert (neck["bias"] == 0).all()


def test_triplet_loss_requires_two_images_per_identity():
    with pytest.raises(UserError, match=r"train\.images >= 2"):
        build_linear_method(per_identity=1, triplet_weight=1)


@pytest.mark.parametrize("size", [(6, 4), (5, 3)])
def test_stem_pooling_of_negative_values_matches_flax(size):
    x = RNG.standard_normal((1, *size, 2), np.float32) - 3
    expected = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
    chex.assert_trees_all_equal(jax.jit(resnet._pool_signed_values)(x), expected)


@pytest.mark.parametrize("shape", [(2, 5, 4, 3), (2, 2, 1, 1, 3)])
def test_depthwise_convolution_and_gradients_match_flax(shape):
    x, cotangent = RNG.standard_normal((2, *shape), np.float32)
    variables = {"params": {"kernel": RNG.standard_normal((3, 3, 1, 3), np.float32)}}

    @jax.jit(static_argnums=0)
    def differentiate(layer):
        y, pull_back = jax.vjp(layer.apply, variables, jnp.asarray(x))
        return y, pull_back(cotangent)

    layer = Conv(3, 3, use_bias=False, groups=3)
    assert "conv_general" not in str(jax.make_jaxpr(layer.apply)(variables, x))
    expected = differentiate(nn.Conv(3, (3, 3), use_bias=False, feature_group_count=3))
    chex.assert_trees_all_close(differentiate(layer), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step_count"), [("bot", 80), ("osnet", 400)])
def test_method_learns_synthetic_identities(name, step_count, tmp_path):
    overrides = {
        "data": {"name": "crops", "size": [32, 16], "holdout": 0},
        "train": {"people": 8, "images": 2, "devices": 1, "augment": {"shift": 1}},
        "train.steps": step_count,
    }
    if name == "bot":
        overrides["method.weights"] = write_random_weights(tmp_path, 18)
    crops_root = write_crop_dataset(tmp_path / "crops", range(48))
    results = gait_jax.run(f"{name}_market1501_cpu", crops_root, tmp_path / "run", overrides)
    curve = read_json(tmp_path / "run" / "details.json")["curves"]["train/identity"]
    assert curve[-1][1] < 0.8 * curve[0][1]
    assert results["metrics"]["rank1"] > (40 if name == "bot" else 20)  # Chance is 4.
