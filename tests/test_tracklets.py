"""Appearance models on tracklets: sampling in training, and pooling in inference."""

import chex
import numpy as np
import pytest
from PIL import Image

import gait_jax
from gait_jax.data.crops import encode_png
from gait_jax.data.dataset import SplitDataset, TrackletDataset
from gait_jax.data.inputs.images import ImageInput, ImageLoader
from gait_jax.data.records import Label
from gait_jax.data.sampling import ImageSampling
from gait_jax.errors import UserError
from gait_jax.methods.method import Embedding, Method
from gait_jax.model.config import load_config
from gait_jax.model.trained import Model
from gait_jax.model.workdir import Origin
from gait_jax.recognition.embedding import Embedder
from gait_jax.training.devices import Devices
from tests.batches import draw_global_batch
from tests.test_appearance_networks import write_random_weights
from tests.test_reid_sources import write_mars

IDENTITIES, LENGTHS = [1, 0, 1], [3, 7, 1]
# Each image has one color, which encodes its tracklet and its frame index.
COLORS = [[(50 * index, 30 * frame, 9) for frame in range(n)] for index, n in enumerate(LENGTHS)]
TRACKLETS = [[Image.new("RGB", (4, 8), color) for color in colors] for colors in COLORS]
ENCODED = [list(map(encode_png, images)) for images in TRACKLETS]
DATASET = TrackletDataset(
    labels=[Label(str(identity), str(index), "") for index, identity in enumerate(IDENTITIES)],
    encoded_images=[images[len(images) // 2] for images in ENCODED],
    split_codes=[""] * 3,
    frame_counts=LENGTHS,
    checksums=[b""] * 3,
    read_frames=lambda indices: (ENCODED[index] for index in indices),
)


def create_color_model(distance="euclidean"):
    """Returns a model whose features are the squares of an image's mean color."""
    config, origin = load_config("bot_market1501"), Origin("color", {}, None)
    model = Model(config, origin, {}, ImageInput((4, 2)), devices=Devices(1))
    embedding = Embedding(lambda variables, images: images.mean((1, 2)) ** 2, distance=distance)
    vars(model)["method"] = Method(lambda key: {}, (), {"features": embedding})
    return model


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_tracklet_features_are_mean_over_all_images(distance, monkeypatch):
    def normalize(x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True) if distance == "cosine" else x

    monkeypatch.setattr(ImageInput, "records_per_read", 4)  # A tracklet spans several blocks.
    model, data = create_color_model(distance), SplitDataset("mars", DATASET, [], "retrieval")
    expected = normalize(np.array([normalize((np.array(c) / 255) ** 2).mean(0) for c in COLORS]))
    order = np.array([2, 0, 1])
    assert [len(b.arrays) for b in model.input_spec.read_in_chunks(data, order)] == [4, 4, 3]
    np.testing.assert_allclose(model.embed_records(data, order)[:, 0], expected[order], atol=1e-6)
    np.testing.assert_allclose(model.embed_tracklets(TRACKLETS)[:, 0], expected, atol=1e-6)


def test_embed_averages_each_list_or_stack_within_inputs(tmp_path):
    model, (first, second, (image,)) = create_color_model(), TRACKLETS
    paths = [tmp_path / f"{index}.png" for index in range(len(first))]
    for path, frame in zip(paths, first, strict=True):
        frame.save(path)
    embed, expected = Embedder(model).embed, model.embed_tracklets(TRACKLETS)[:, 0]
    for inputs in (TRACKLETS, [paths, np.stack(second), np.array(image).tolist()]):
        np.testing.assert_allclose(embed(inputs), expected, atol=1e-6)
    assert len(embed(np.stack(second))) == len(second)  # By itself, a stack is separate inputs.
    for empty in ([], np.zeros((0, 8, 4, 3))):
        with pytest.raises(UserError, match="input 1 must be"):
            embed([image, empty])


@pytest.mark.slow
def test_training_draws_every_image_whether_resident_or_streamed():
    def draw_colors(max_resident_bytes):
        indices, sampling = np.arange(3), ImageSampling(people=2, images=40)
        input_spec = ImageInput((4, 2))
        loader = ImageLoader(DATASET, indices, indices, sampling, input_spec, max_resident_bytes)
        assert loader.is_streaming == (max_resident_bytes < 24 * sum(LENGTHS))
        images, identities, *_ = draw_global_batch(loader, 2, seed=0)
        return np.rint(255 * images[:, 0, 0]).astype(int), identities

    colors, identities = draw_colors(1e6)
    chex.assert_trees_all_equal((colors, identities), draw_colors(100))
    assert set(map(tuple, colors)) == {color for tracklet in COLORS for color in tracklet}
    assert identities.tolist() == [IDENTITIES[red // 50] for red in colors[:, 0]]


@pytest.mark.slow
def test_network_trains_and_is_evaluated_on_mars(tmp_path):
    backbone = {"weights": write_random_weights(tmp_path, 18), "strides": [1], "frozen": 0}
    overrides = {
        "data": {"name": "mars", "size": [16, 8]},
        "train": {"steps": 2, "people": 2, "images": 2, "devices": 1, "resident_gib": 0},
        "method.backbone": backbone | {"attention": "none"},
    }
    root, workdir = write_mars(tmp_path / "mars"), tmp_path / "run"
    results = gait_jax.run("dda_market1501_cpu", root, workdir, overrides)
    assert (results["steps"], results["scored_people"]) == (2, 2)
    assert gait_jax.evaluate(workdir)["metrics"] == results["metrics"]
