import contextlib
import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gait_jax.nn import convolution, layers
from gait_jax.nn.compiler import assume_forward_only, use_portable_ops
from gait_jax.nn.cpu import bilinear, sliding, tiled
from gait_jax.nn.cpu.dispatch import convolve_on_cpu
from gait_jax.nn.cpu.window import Window, convolve_with_xla


def sample_noise(*shape):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape), jnp.float32)


def assert_same_with_gradients(function, reference, *inputs):
    def compute_outputs(f):
        y, pullback = jax.vjp(f, *inputs)
        return y, *pullback(sample_noise(*y.shape))

    actual, expected = jax.jit(lambda: (compute_outputs(function), compute_outputs(reference)))()
    for a, b in zip(actual, expected, strict=True):
        chex.assert_trees_all_close(a, b, atol=1e-4 * float(abs(b).max()), rtol=0)


@given(st.integers(1, 24), st.integers(1, 11))
def test_bilinear_algorithm_computes_correlation(outputs, size):
    tile, rng = bilinear.select_algorithm(outputs, size), np.random.default_rng(0)
    x, w = rng.normal(size=outputs + size - 1), rng.normal(size=size)
    actual = tile.out @ ((tile.taps @ w) * (tile.data @ x))
    np.testing.assert_allclose(actual, np.correlate(x, w), atol=1e-9)


def convolve_reference(x, kernel, window):
    return convolve_with_xla(x, kernel, [window] * 2)


def assert_equals_xla(algorithm, window, *operands):
    ours, xla = (
        functools.partial(function, window=window) for function in (algorithm, convolve_reference)
    )
    assert_same_with_gradients(ours, xla, *operands)


WINDOWS = [(3, 1, 1), (9, 1, 0), (5, 2, 0), (4, 2, 1), (11, 2, 5), (5, 3, 2), (2, 3, 0)]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("algorithm", [tiled.convolve_tiled, sliding.convolve_widened])
def test_each_algorithm_equals_xla(algorithm, window):
    window = Window(*window)
    assert_equals_xla(
        algorithm, window, sample_noise(2, 21, 14, 3), sample_noise(window.size, window.size, 3, 5)
    )


@settings(max_examples=12)
@given(
    st.booleans(),
    *(st.integers(*bounds) for bounds in ((1, 5), (1, 3), (0, 3), (1, 3), (1, 7), (0, 9))),
)
def test_tiled_convolution_supports_any_window_and_size(
    reflects, size, stride, padding, dilation, tile, spare
):
    min_size = dilation * (size - 1) + 1
    assert_equals_xla(
        functools.partial(tiled.convolve_tiled, tile=(tile, 3)),
        Window(size, stride, padding, dilation, reflects),
        sample_noise(2, min_size + spare, min_size + 4, 3),
        sample_noise(size, size, 3, 2),
    )


@pytest.mark.parametrize(
    ("image", "kernel", "stride"),
    [
        ((3, 15, 11, 3), (5, 5, 3, 16), 2),
        ((2, 64, 32, 8), (3, 3, 8, 8), 1),
        ((64, 16, 11, 32), (4, 4, 32, 64), 2),
        ((32, 8, 4, 64), (3, 3, 64, 64), 1),
    ],
)
def test_selected_algorithms_equal_xla_in_training_and_inference(image, kernel, stride):
    window, operands = Window(kernel[0], stride, 1), (sample_noise(*image), sample_noise(*kernel))
    assert_equals_xla(convolve_selected, window, *operands)
    forward = jax.jit(assume_forward_only()(functools.partial(convolve_selected, window=window)))
    chex.assert_trees_all_close(
        forward(*operands), convolve_reference(*operands, window), atol=5e-3
    )


@pytest.mark.parametrize("inputs", [3, 8])
def test_gradient_penalty_is_differentiable(inputs):
    def build_gradient(algorithm):
        def compute_score(x, w):
            return jnp.tanh(algorithm(x, w / 9, Window(3, 2, 1))).sum()

        return jax.grad(compute_score)

    operands = sample_noise(2, 9, 8, inputs), sample_noise(3, 3, inputs, 4)
    assert_same_with_gradients(
        build_gradient(convolve_selected),
        build_gradient(convolve_reference),
        *operands,
    )


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_matches_flax(train):
    x, flax_layer = 2 + sample_noise(1, 5, 4, 3, 6) ** 3, nn.BatchNorm(not train, momentum=0.9)
    variables = jax.tree.map(
        lambda leaf: 1 + abs(sample_noise(*leaf.shape)), flax_layer.init(jax.random.key(0), x)
    )

    def apply_ours(x):
        nested = {name: {"BatchNorm_0": values} for name, values in variables.items()}
        apply = functools.partial(layers.BatchNorm(train).apply, nested, mutable="batch_stats")
        return jax.vmap(apply, axis_name=layers.DEVICE_AXIS)(x)

    apply_flax = jax.vmap(functools.partial(flax_layer.apply, variables, mutable="batch_stats"))
    assert_same_with_gradients(lambda x: apply_ours(x)[0], lambda x: apply_flax(x)[0], x)
    actual, expected = (jax.tree.leaves(function(x)[1]) for function in (apply_ours, apply_flax))
    chex.assert_trees_all_close(actual, expected, atol=1e-5)


@pytest.mark.parametrize("transform", [jax.jit, lambda function: function])
def test_batch_norm_trains_without_device_axis(transform):
    x, layer = 2 + sample_noise(5, 4, 3, 6), layers.BatchNorm(train=True)
    apply = transform(functools.partial(layer.apply, mutable="batch_stats"))
    actual, _ = apply(layer.init(jax.random.key(0), x), x)
    chex.assert_trees_all_close(actual, jax.nn.standardize(x, (0, 1, 2)), atol=1e-4)


def test_batch_norm_statistics_span_devices():
    x, layer = sample_noise(2, 5, 4, 3, 6) ** 3, layers.BatchNorm(train=True)
    apply = functools.partial(
        layer.apply, layer.init(jax.random.key(0), x[0]), mutable="batch_stats"
    )
    actual, _ = jax.vmap(apply, axis_name=layers.DEVICE_AXIS)(x)
    chex.assert_trees_all_close(actual, jax.nn.standardize(x, (0, 1, 2, 3)), atol=1e-4)


@pytest.mark.parametrize("channels", [6, 32])
def test_instance_norm_matches_reference(channels):
    x = 2 + sample_noise(3, 5, 4, channels) ** 3
    assert_same_with_gradients(
        layers.apply_instance_norm, lambda x: jax.nn.standardize(x, (1, 2)), x
    )


def test_max_pooling_matches_reference():
    def pool_reference(x):
        return x[:, :6, :4].reshape(2, 3, 2, 2, 2, 3).max(axis=(2, 4))

    assert_same_with_gradients(layers.apply_max_pool, pool_reference, sample_noise(2, 7, 5, 3))
    assert_same_with_gradients(
        lambda x: layers.reduce_max(x, (0, 2)), lambda x: x.max((0, 2)), sample_noise(7, 5, 2)
    )


@pytest.mark.parametrize("pool", [layers.apply_max_pool, lambda x: layers.reduce_max(x, 2)])
def test_pooling_keeps_gradient_when_xla_recomputes_input(pool):
    x, gain, gate = sample_noise(8, 48, 24, 8), sample_noise(8, 1, 1, 8), sample_noise(8, 48, 24, 1)

    def compute_total(shift):
        return pool(jax.nn.sigmoid(x * gain + gate) * x + shift).mean()

    chex.assert_trees_all_close(jax.jit(jax.grad(compute_total))(0.0), 1.0, atol=1e-3)


@pytest.mark.parametrize("tile", [(1, 1), (6, 4), (9, 13)])
def test_result_is_independent_of_tile_size(tile):
    algorithm = functools.partial(tiled.convolve_tiled, tile=tile)
    assert_equals_xla(
        algorithm, Window(3, 1, 2), sample_noise(2, 15, 12, 3), sample_noise(3, 3, 3, 4)
    )


@pytest.mark.parametrize(
    ("layer", "flax_layer"),
    [
        (convolution.Conv(32, 3), nn.Conv(32, (3, 3))),
        (convolution.Conv(4, 4, 2), nn.Conv(4, (4, 4), 2)),
        (convolution.Conv(32, 5, 2, "valid"), nn.Conv(32, (5, 5), 2, "VALID")),
        (convolution.Conv(8, 1, 2), nn.Conv(8, (1, 1), 2)),
        (convolution.Conv(8, 3, dilation=3), nn.Conv(8, (3, 3), kernel_dilation=3)),
        (convolution.Conv(8, 5, padding="reflect"), nn.Conv(8, (5, 5), padding="REFLECT")),
        (convolution.Conv(8, 3, groups=4), nn.Conv(8, (3, 3), feature_group_count=4)),
        (convolution.Conv(16, 3, groups=16), nn.Conv(16, (3, 3), feature_group_count=16)),
        (convolution.Conv(8, (3, 1)), nn.Conv(8, (3, 1))),
        (convolution.Conv(8, (3,)), nn.Conv(8, (3,))),
        (convolution.Deconv(8), nn.ConvTranspose(8, (4, 4), (2, 2))),
    ],
)
@pytest.mark.parametrize("platform", [contextlib.nullcontext, use_portable_ops])
def test_layers_accept_flax_parameters(layer, flax_layer, platform):
    x = sample_noise(2, 10, 8, 16)
    variables = jax.tree.map(
        lambda leaf: sample_noise(*leaf.shape), flax_layer.init(jax.random.key(0), x)
    )
    with platform():
        actual = layer.apply(variables, x)
    chex.assert_trees_all_close(actual, flax_layer.apply(variables, x), atol=2e-3)


@pytest.mark.parametrize(
    ("layer", "flax_layer"),
    [
        (convolution.Conv(8, 3), nn.Conv(8, (3, 3))),
        (convolution.Conv(8, (3, 3, 3)), nn.Conv(8, (3, 3, 3))),
        (
            convolution.Conv(8, (3, 1, 1), (3, 1, 1), "valid"),
            nn.Conv(8, (3, 1, 1), (3, 1, 1), "VALID"),
        ),
        (convolution.Conv(8, (3, 3, 3), groups=8), nn.Conv(8, (3, 3, 3), feature_group_count=8)),
    ],
)
def test_convolution_of_sequences_matches_flax(layer, flax_layer):
    x = sample_noise(2, 6, 5, 4, 8)
    variables = layer.init(jax.random.key(0), x)
    chex.assert_trees_all_close(variables, flax_layer.init(jax.random.key(0), x))
    assert_same_with_gradients(
        *(functools.partial(module.apply, variables) for module in (layer, flax_layer)), x
    )


def test_convolution_supports_vmap():
    x, layer = sample_noise(3, 2, 6, 5, 8), convolution.Conv(4, 3)
    variables = layer.init(jax.random.key(0), x)
    assert_same_with_gradients(
        jax.vmap(functools.partial(layer.apply, variables)),
        functools.partial(nn.Conv(4, (3, 3)).apply, variables),
        x,
    )


def convolve_selected(x, kernel, window):
    return convolve_on_cpu(x, kernel, [window] * 2, 1)


@pytest.mark.parametrize(
    "layer", [convolution.Conv(8, 1), convolution.Conv(8, 3), convolution.Deconv(8)]
)
def test_bfloat16_on_a_cpu_has_only_its_rounding_error(layer):
    x = sample_noise(2, 12, 12, 16)
    variables, apply = jax.jit(layer.init)(jax.random.key(0), x), jax.jit(layer.apply)
    expected, actual = apply(variables, x), apply(variables, jnp.asarray(x, jnp.bfloat16))
    assert actual.dtype == jnp.bfloat16
    assert np.linalg.norm(np.float32(actual) - expected) < 0.005 * np.linalg.norm(expected)
