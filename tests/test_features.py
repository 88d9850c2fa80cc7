import colorsys
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from gait_jax.data.crops import encode_png
from gait_jax.errors import UserError
from gait_jax.features import deep, extraction, lomo, stripes
from gait_jax.features.settings import Deep, Histograms
from gait_jax.features.span import Span
from gait_jax.nn import pretrained, resnet
from gait_jax.nn.foreign import get_torch_name
from tests.samples import create_image_dataset, draw_person_crop

RNG = np.random.default_rng(0)
IMAGE = RNG.uniform(0, 255, (3, 128, 48)).astype(np.float32)


def normalize_l2(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def compute_reference_siltp(gray, radius):
    codes = np.zeros(gray.shape, int)
    for (y, x), center in np.ndenumerate(gray):
        for dy, dx in ((0, 1), (-1, 0), (0, -1), (1, 0)):
            row = min(max(y + dy * radius, 0), len(gray) - 1)
            neighbor = gray[row, min(max(x + dx * radius, 0), gray.shape[1] - 1)]
            codes[y, x] = (
                3 * codes[y, x] + (neighbor > 1.3 * center) + 2 * (neighbor < 0.7 * center)
            )
    return codes


def compute_reference_lomo(image):
    def compute_max_counts(codes, bins):
        tops, lefts = (range(0, side - 9, 5) for side in codes.shape)
        windows = [[codes[y : y + 10, x : x + 10].ravel() for x in lefts] for y in tops]
        return [np.max([np.bincount(w, minlength=bins) for w in row], axis=0) for row in windows]

    def downsample_2x(x):
        return x.reshape(len(x) // 2, 2, -1, 2, *x.shape[2:]).mean(axis=(1, 3))

    rgb = image.transpose(1, 2, 0).astype(float)
    hsv = np.apply_along_axis(lambda pixel: colorsys.rgb_to_hsv(*pixel / 255), 2, rgb)
    color, gray = np.minimum(8 * hsv, 7).astype(int), rgb @ [0.299, 0.587, 0.114]
    blocks = [[], [], []]
    for _ in range(3):
        blocks[0] += compute_max_counts(color @ [64, 8, 1], 512)
        blocks[1] += compute_max_counts(compute_reference_siltp(gray, 3), 81)
        blocks[2] += compute_max_counts(compute_reference_siltp(gray, 5), 81)
        color, gray = downsample_2x(color).astype(int), downsample_2x(gray)
    return normalize_l2(
        np.concatenate([normalize_l2(np.log1p(np.ravel(block))) for block in blocks])
    )


def test_lomo_matches_reference():
    actual = jax.jit(lomo.compute_lomo)(IMAGE, IMAGE)
    chex.assert_trees_all_close(actual, compute_reference_lomo(IMAGE), atol=1e-6)


def test_retinex_matches_reference():
    image = IMAGE * np.linspace(0.2, 1, 48, dtype=np.float32)
    intensity = image.mean(axis=0) + 1
    logs = [
        np.log(intensity) - np.log(gaussian_filter(intensity, s, mode="nearest")) for s in (5, 20)
    ]
    stretched = np.interp(
        np.mean(logs, axis=0), np.percentile(np.mean(logs, axis=0), [1, 99]), [1, 255]
    )
    expected = (image + 1) * np.minimum(stretched / intensity, 255 / (image.max(axis=0) + 1))
    chex.assert_trees_all_close(jax.jit(lomo.apply_retinex)(image), expected, atol=1.5)


def test_color_names_weight_three_nearest_names():
    pixel = np.float32([204, 20, 28])
    squared = np.sum((pixel - [[255, 0, 0], [127.5, 0, 0], [127.5, 0, 127.5]]) ** 2, axis=1)
    weights = np.exp([-d / np.delete(squared, k).mean() for k, d in enumerate(squared)])
    actual = np.sort(stripes.compute_color_names(jnp.asarray(pixel[:, None, None])).ravel())[::-1]
    np.testing.assert_allclose(actual, [*weights / weights.sum(), *[0] * 13], atol=1e-6)


@pytest.mark.parametrize("intensity", [0, 255])
def test_uniform_image_has_unit_norm_feature(intensity):
    images = np.full((1, 128, 48, 3), intensity, np.uint8)
    feature = extraction.create_extractor(Histograms(kind="elomo", mirror=True))(images)
    assert feature.shape == (1, 41384)
    assert np.linalg.norm(feature) == pytest.approx(1, abs=1e-4)


def test_pool_stripes_matches_reference():
    x = RNG.random((2, 6, 4, 5), np.float32)
    settings = Deep(
        kind="resnet", weights="", stages=(1,), stripes=(4,), foreground=True, root=True
    )
    rows = np.einsum("bhwc,w->bhc", x, np.exp(-0.5 * (np.arange(4) - 1.5) ** 2))
    expected = normalize_l2(np.sqrt(rows.repeat(2, axis=1).reshape(2, 4, 3, 5).mean(axis=2))) / 2
    chex.assert_trees_all_close(
        deep.pool_stripes([jnp.asarray(x)], settings), expected.reshape(2, -1), atol=1e-6
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_span_preserves_distances(kernel):
    x = normalize_l2(RNG.normal(size=(12, 40)))
    span = Span.fit(x[:8] @ x[:8].T, kernel)
    y, squared = span.project(x @ x[:8].T), cdist(x, x[:8], "sqeuclidean")
    expected = squared if kernel == "linear" else 2 - 2 * np.exp(-squared / squared[:8].mean())
    residuals = expected - cdist(y, y[:8], "sqeuclidean")
    np.testing.assert_allclose(residuals[:8], 0, atol=1e-5)
    # Projection removes only a test point's distance to the span, which preserves rankings.
    np.testing.assert_allclose(np.ptp(residuals, axis=1), 0, atol=1e-5)


def test_features_are_cached_by_data_and_settings(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        extraction,
        "compute_features",
        lambda *arguments: calls.append(arguments) or np.ones((1, 1)),
    )
    for identity, overrides in [
        (0, {}),
        (0, {"weight": 2}),
        (0, {"mirror": True}),
        (1, {}),
        (0, {}),
    ]:
        crops = create_image_dataset(encode_png(draw_person_crop(identity, 0)))
        extraction.extract_cached_features(
            [Histograms(kind="lomo", **overrides)], crops, np.arange(1), tmp_path
        )
    assert len(calls) == 3


def test_feature_cache_tracks_weights_and_reports_corrupt_file(tmp_path, monkeypatch):
    weights, cache = tmp_path / "model.safetensors", tmp_path / "cache"
    monkeypatch.setattr(
        extraction, "compute_features", lambda *_: np.array([[*weights.read_bytes()]])
    )
    crops = create_image_dataset(b"")
    arguments = [Deep(kind="resnet", weights=str(weights))], crops, np.arange(1), cache
    for value in (1, 2):
        weights.write_bytes(bytes([value]))
        assert extraction.extract_cached_features(*arguments).tolist() == [[value]]
    for file in cache.glob("*.npy"):
        file.write_bytes(b"")
    with pytest.raises(UserError, match=r"npy cannot be read.*Delete it"):
        extraction.extract_cached_features(*arguments)


def infer_variable_shapes(depth):
    return jax.eval_shape(resnet.ResNet(depth).init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))


@pytest.mark.parametrize(
    ("depth", "parameter_count"), [(18, 11176512), (50, 23508032), (152, 58143808)]
)
def test_resnet_has_expected_parameter_count(depth, parameter_count):
    assert (
        sum(leaf.size for leaf in jax.tree.leaves(infer_variable_shapes(depth)["params"]))
        == parameter_count
    )


def test_load_resnet_reads_directory_and_rejects_missing_weights(tmp_path):
    flax_weights = {
        path: RNG.random(leaf.shape, np.float32)
        for path, leaf in flatten_dict(infer_variable_shapes(18)).items()
    }
    torch_weights = {
        get_torch_name(path[1:]): (x.transpose(3, 2, 0, 1) if x.ndim == 4 else x).copy()
        for path, x in flax_weights.items()
    }
    safetensors.numpy.save_file(torch_weights, tmp_path / "model.safetensors")
    _, variables = resnet.load_resnet(str(tmp_path))
    chex.assert_trees_all_equal(flatten_dict(variables), flax_weights)

    del torch_weights["layer2.0.downsample.1.running_var"]
    safetensors.numpy.save_file(torch_weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"has no tensor layer2\.0\.downsample\.1\.running_var"):
        resnet.load_resnet(str(tmp_path / "model.safetensors"))
    with pytest.raises(UserError, match="not on disk"):
        pretrained.resolve_weights_path(str(tmp_path / "absent"))


# The means of each stage's first eight channels, as timm and transformers compute them.
REFERENCE = json.loads((Path(__file__).parent / "oracles/backbones.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE)
def test_hub_weights_reproduce_reference_outputs(name):
    kind, size = ("dinov2", (98, 56)) if "dinov2" in name else ("resnet", (96, 64))
    stages, variables = deep.load_backbone(Deep(kind=kind, weights=name, size=size))
    image = np.random.default_rng(0).random((1, *size, 3), np.float32)
    means = [x.mean(axis=(0, 1, 2))[:8] for x in jax.jit(stages)(variables, image)]
    np.testing.assert_allclose(means, REFERENCE[name], atol=1e-3)
