"""The loaders of pretrained weights: strictness, normalization and revisions."""

import json

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from gait_jax.errors import UserError
from gait_jax.nn import dinov2, pretrained, resnet
from tests.test_appearance_networks import write_random_weights

NORMALIZATION = pretrained.Normalization((0.5, 0.4, 0.1), (0.5, 0.3, 0.9))
TIMM_CONFIG = {"pretrained_cfg": NORMALIZATION._asdict()}


@pytest.fixture(scope="module")
def resnet_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resnet")
    (directory / "config.json").write_text(json.dumps(TIMM_CONFIG))
    write_random_weights(directory, 18)
    return directory


def test_normalization_comes_from_config_beside_weights(tmp_path):
    for name in ("model.safetensors", "other.safetensors"):
        (tmp_path / name).touch()
    (tmp_path / "config.json").write_text("{}")
    assert pretrained.read_normalization(str(tmp_path)) == pretrained.IMAGENET
    config = {"image_mean": NORMALIZATION.mean, "image_std": NORMALIZATION.std}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    assert pretrained.read_normalization(str(tmp_path / "model.safetensors")) == NORMALIZATION
    assert pretrained.read_normalization(str(tmp_path / "other.safetensors")) == pretrained.IMAGENET
    for std in ([1, 0, 1], [1], None):
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(config | {"image_std": std}))
        with pytest.raises(UserError, match=r"preprocessor_config\.json cannot be read"):
            pretrained.read_normalization(str(tmp_path))


@pytest.mark.slow
def test_folded_normalization_matches_configured_one_away_from_padding(resnet_directory):
    network, variables = resnet.load_resnet(str(resnet_directory))
    assert network.normalization == NORMALIZATION
    folded = resnet.load_imagenet_variables(str(resnet_directory), 18)
    images = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    (expected,) = jax.jit(network.clone(strides=(1,)).apply)(variables, images)
    (actual,) = jax.jit(resnet.ResNet(18, strides=(1,)).apply)(
        {collection: values["resnet"] for collection, values in folded.items()}, images
    )
    np.testing.assert_allclose(actual[:, 6:-6, 6:-6], expected[:, 6:-6, 6:-6], atol=1e-4)


def test_resnet_loader_names_extra_tensor(resnet_directory, tmp_path):
    tensors = pretrained.read_weights(resnet_directory / "model.safetensors")
    extra = {"fc.bias": np.ones(9), "layer1.0.se.fc1.bias": np.ones(4)}
    safetensors.numpy.save_file(tensors | extra, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"has a tensor layer1\.0\.se\.fc1\.bias"):
        resnet.load_resnet(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("encoder.layer.3.norm2.bias", None, "has no tensor encoder.layer.3.norm2.bias"),
        ("embeddings.register_tokens", np.ones(4), "has a tensor embeddings.register_tokens"),
        ("encoder.layer.0.mlp.fc1.weight", np.ones((8, 8)), r"fc1.weight .* has shape \(8, 8\)"),
        ("embeddings.cls_token", None, "embeddings.cls_token is missing"),
    ],
)
def test_dinov2_loader_names_invalid_tensor(name, tensor, message, tmp_path, monkeypatch):
    monkeypatch.setattr(dinov2, "_DEPTHS", {8: 4})
    tensors = {key: np.ones(shape) for key, shape in dinov2._list_shapes(8, 2).items()}
    tensors = {key: x for key, x in (tensors | {name: tensor}).items() if x is not None}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=message):
        dinov2.load_weights(str(tmp_path), (28, 28))


def test_download_uses_pinned_or_given_revision(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, revision: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, revision: str(revision))
    name = "timm/resnet50.tv_in1k"
    assert pretrained.resolve_weights_path(name).name == pretrained.PINNED_REVISIONS[name]
    assert pretrained.resolve_weights_path(f"{name}@v2").name == "v2"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "revision"), pretrained.PINNED_REVISIONS.items())
def test_pinned_revision_downloads_with_imagenet_normalization(name, revision):
    assert pretrained.resolve_weights_path(name).parent.name == revision
    assert pretrained.read_normalization(name) == pretrained.IMAGENET
