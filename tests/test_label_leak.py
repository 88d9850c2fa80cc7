"""Augmentation must not reveal which examples of a batch share an identity."""

from dataclasses import replace

import numpy as np
import pytest

from gait_jax import catalog
from gait_jax.data.augmentation import Augmentation
from gait_jax.data.inputs.gei import GeiLoader
from gait_jax.data.sampling import GeiSampling
from gait_jax.model.config import load_config
from tests.batches import draw_global_batch
from tests.test_frames import DATASET, SPLIT

FRAME = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
# All records are equal, so the labels are arbitrary, and only augmentation can predict them.
UNINFORMATIVE = replace(DATASET, templates=np.broadcast_to(FRAME, DATASET.templates.shape))


def compute_identity_accuracy(augment):
    """Returns how often an example's nearest neighbor has its identity. Chance is 15 / 63."""
    settings = GeiSampling(people=4, walks=16, augment=augment)
    batch = draw_global_batch(GeiLoader(UNINFORMATIVE, SPLIT, settings, (64, 44), 1e9))
    pixels = batch.images.reshape(64, -1)
    distances = np.linalg.norm(pixels[:, None] - pixels[None], axis=-1) + 1e9 * np.eye(64)
    return np.mean(batch.people[distances.argmin(axis=1)] == batch.people)


def test_only_the_body_shape_warp_reveals_arbitrary_labels():
    assert compute_identity_accuracy({"build": 1}) == 1
    others = dict.fromkeys(Augmentation.model_fields.keys() - {"build"}, 0.5)
    assert compute_identity_accuracy(others) < 0.45


@pytest.mark.parametrize("name", catalog.list_config_names())
def test_no_config_gives_the_body_shape_warp_to_layers_on_frames(name):
    config = load_config(name)
    assert not (getattr(config.method, "clip_layers", ()) and config.train.augment.build)
