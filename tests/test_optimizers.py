import jax
import numpy as np
import pytest

from gait_jax.training.optimizers import Optimizer

RNG = np.random.default_rng(0)
SHAPES = {"conv": (3, 3, 4, 8), "parts": (2, 16, 8), "bias": (8,)}
PARAMS, GRADIENT = (
    {name: RNG.standard_normal(shape, np.float32) for name, shape in SHAPES.items()} for _ in "pg"
)


def compute_first_update(**settings):
    optimizer = Optimizer(rate=1, **settings).build(10)
    return jax.jit(lambda: optimizer.update(GRADIENT, optimizer.init(PARAMS), PARAMS)[0])()


def test_trapezoid_warms_up_holds_and_decays():
    schedule = Optimizer(rate=2, schedule="trapezoid", warmup=0.1).create_schedule(100)
    rates = [schedule(step) for step in (0, 5, 10, 30, 65, 100)]
    np.testing.assert_allclose(rates, [0.2, 1.1, 2, 2, 1, 0], atol=1e-6)


@pytest.mark.parametrize("decay_all", [False, True])
def test_coupled_decay_is_part_of_the_gradient(decay_all):
    shared = {"weight_decay": 0.5, "decay_all": decay_all}
    sgd = compute_first_update(kind="sgd", nesterov=False, **shared)
    adam = compute_first_update(kind="adam_l2", **shared)
    for name, gradient in GRADIENT.items():
        expected = gradient + 0.5 * PARAMS[name] * (decay_all or name != "bias")
        np.testing.assert_allclose(sgd[name], -expected, atol=1e-6)
        np.testing.assert_allclose(adam[name], -np.sign(expected), atol=1e-3)


def test_muon_orthogonalizes_each_kernel_and_each_part():
    update = compute_first_update(kind="muon")
    for matrix in (update["conv"].reshape(-1, 8), *update["parts"]):
        singular_values = np.linalg.svd(matrix, compute_uv=False) / (0.2 * len(matrix) ** 0.5)
        assert 0.6 < singular_values.min() < singular_values.max() < 1.25
    np.testing.assert_array_equal(np.sign(update["bias"]), -np.sign(GRADIENT["bias"]))
