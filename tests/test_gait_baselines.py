"""The gait baselines, against OpenGait's recorded outputs and against literal formulas."""

import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import gait_jax
from gait_jax.errors import UserError
from gait_jax.methods.gaitgl import pool_generalized_mean
from gait_jax.methods.part_network import resample_kernels
from gait_jax.model.config import load_config
from gait_jax.nn.batch_all import compute_batch_all_loss
from gait_jax.nn.foreign import convert_tensors
from gait_jax.recognition.importing import import_checkpoint
from tests.opengait_samples import sample_sequences, sample_tensor
from tests.samples import WALKERS

# Narrow instances of OpenGait's classes (commit 0efafd47) embedded each sequence without padding.
ORACLES = json.loads((Path(__file__).parent / "oracles" / "opengait.json").read_text())


def build_method(name, overrides=None):
    config = load_config(name, overrides)
    method = config.build(74, [""])
    return config, method, jax.eval_shape(method.init, jax.random.key(0))


def create_tensors(oracle):
    shapes = oracle["shapes"]
    return {name: sample_tensor(name, shape, oracle["seed"]) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gaitset", 2_594_592),
        ("gaitpart", 1_204_000),
        ("gaitgl", 3_096_673),
        ("gaitbase", 7_305_408),
        ("deepgaitv2", 8_339_392),
    ],
)
def test_parameter_count_equals_opengaits(name, expected):
    *_, shapes = build_method(f"{name}_casia_b")
    params = [network["params"] for network in shapes.values()]
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == expected


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name.endswith(("_2d", "_3d")) else [])
        for name in ORACLES
    ],
)
def test_padded_embeddings_equal_opengaits(name):
    oracle = ORACLES[name]
    config, method, shapes = build_method(oracle["config"], {"method": oracle["method"]})
    variables = convert_tensors(create_tensors(oracle), shapes, method.checkpoint_layout, name)
    assert set(variables) == {"network"}

    input_spec = config.create_input_spec()
    (block,) = input_spec.encode(sample_sequences(oracle["seed"]))
    embed = method.embeddings["features"].embed
    actual = jax.jit(lambda v, x: embed(v, input_spec.preprocess(x)))(variables, block.arrays)
    expected = np.array(oracle["embeddings"])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", ORACLES)
def test_imported_checkpoint_exports_a_program_for_any_length(name, tmp_path):
    oracle = ORACLES[name]
    checkpoint, model = tmp_path / "checkpoint.safetensors", tmp_path / "model.safetensors"
    safetensors.numpy.save_file(create_tensors(oracle), checkpoint)
    import_checkpoint(checkpoint, oracle["config"], model, {"method": oracle["method"]})
    gait_jax.export(model, tmp_path / "model.jax")
    program = jax.export.deserialize((tmp_path / "model.jax").read_bytes())
    for index in (1, 2):
        frames = sample_sequences(oracle["seed"])[index][None] / np.float32(255)
        (actual,) = program.call(frames, np.ones(frames.shape[:2], bool))
        expected = np.ravel(oracle["embeddings"][index])
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())


def test_checkpoint_of_another_mode_is_rejected():
    oracle = ORACLES["deepgaitv2_3d"]
    _, method, shapes = build_method(oracle["config"], {"method": oracle["method"]})
    with pytest.raises(UserError, match=r"has no tensor layer2\.0\.bn1"):
        convert_tensors(
            create_tensors(ORACLES["deepgaitv2_p3d"]), shapes, method.checkpoint_layout, "p3d"
        )


def test_height_that_does_not_divide_into_parts_is_rejected():
    with pytest.raises(UserError, match="height 12 does not divide into 16 strips"):
        build_method("gaitbase_casia_b", {"data.size": [48, 32]})


@given(st.integers(0, 1000), st.sampled_from([0.02, 1.0]))
def test_batch_all_loss_equals_literal_formula(seed, scale):
    features = scale * np.random.default_rng(seed).standard_normal((6, 2, 8), np.float32)
    losses = []
    for part in features.swapaxes(0, 1):
        terms = [
            np.linalg.norm(part[a] - part[p]) - np.linalg.norm(part[a] - part[n]) + 0.2
            for a, p, n in itertools.product(range(6), repeat=3)
            if a // 3 == p // 3 != n // 3
        ]
        losses.append(np.mean([term for term in terms if term > 0] or 0))
    np.testing.assert_allclose(compute_batch_all_loss(features, 3, 0.2), np.mean(losses), atol=1e-4)


def test_generalized_mean_equals_literal_formula():
    x = np.random.default_rng(0).standard_normal((2, 4, 3, 5), np.float32)
    x[0] = 0
    powers = np.maximum(x.astype(float), 1e-6).reshape(2, 2, 6, 5) ** 6.5
    actual = jax.jit(lambda x, exponent: pool_generalized_mean(x, exponent, 2))(x, 6.5)
    np.testing.assert_allclose(actual, powers.mean(axis=2) ** (1 / 6.5), rtol=1e-5)


def test_kernels_have_pytorchs_xavier_bounds():
    variables = {
        "conv": {"kernel": np.zeros((3, 3, 8, 16)), "bias": np.ones(16)},
        "head": {"kernel": np.zeros((4, 32, 8)), "centres": np.zeros((4, 10, 32))},
    }
    bounds = jax.tree.map(np.max, jax.jit(resample_kernels)(variables, jax.random.key(0)))
    fan_sums = {"conv": {"kernel": 9 * 24, "bias": 6}, "head": {"kernel": 36 * 8, "centres": 360}}
    for bound, fan_sum in zip(*map(jax.tree.leaves, (bounds, fan_sums)), strict=True):
        assert bound == pytest.approx((6 / fan_sum) ** 0.5, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaitset", "gaitpart", "gaitgl", "gaitbase", "deepgaitv2"])
def test_baseline_beats_untrained_network(name, tmp_path):
    overrides = WALKERS | {"data.holdout": 0, "train.frames": 4, "train.people": 8}
    overrides |= {"data.walkers.train_people": 40, "data.walkers.test_people": 12}
    untrained, trained = (
        gait_jax.run(
            f"{name}_casia_b_cpu", None, tmp_path / str(steps), overrides | {"train.steps": steps}
        )["metrics"]["rank1/nm"]
        for steps in (0, 150)
    )
    assert trained > untrained + 10
