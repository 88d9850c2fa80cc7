"""Opens files stored by earlier releases. They contain only synthetic data."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import gait_jax
from gait_jax.data import loading
from gait_jax.data.settings import DataSettings, RetrievalDataSettings
from gait_jax.model.files import open_model
from gait_jax.training.checkpoints import Checkpoints
from gait_jax.training.updates import create_initial_state

RELEASED = Path(__file__).parent / "released"
EXPECTED = dict(np.load(RELEASED / "0.2.0" / "expected.npz"))


@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_workdir_restores_features_and_optimizer_state(tmp_path, release):
    workdir = shutil.copytree(RELEASED / release / "capsules", tmp_path / "run")
    with np.load(RELEASED / release / "capsules.npz") as expected:
        actual = gait_jax.load(workdir).embed(expected["geis"])
        np.testing.assert_allclose(actual, expected["features"], atol=1e-5)

    method = open_model(workdir).method
    shapes = jax.eval_shape(
        lambda: create_initial_state(method.init(jax.random.key(0)), method.updates)
    )
    state, progress = Checkpoints(workdir / "checkpoints").restore(shapes)
    assert state.optimizers["train"][0].count == progress.step == 3


def test_exported_model_0_2_0_restores_features_and_threshold():
    model = gait_jax.load(RELEASED / "0.2.0" / "model.safetensors")
    np.testing.assert_allclose(model.embed(EXPECTED["geis"]), EXPECTED["features"], atol=1e-5)
    assert model.model.calibration.compute_threshold(0.01, 11) == pytest.approx(
        EXPECTED["model_threshold"]
    )
    assert model.model.origin.get_training_identities() == {
        "walkers": [f"train-000{n}" for n in range(1, 5)]
    }


def test_gallery_0_2_0_supports_matching_and_updates(tmp_path):
    gallery = gait_jax.Gallery(shutil.copy(RELEASED / "0.2.0" / "gallery.db", tmp_path))
    names = [f"人 {person}" for person in range(11)]
    assert gallery.people() == dict.fromkeys(names, 1)
    assert gallery.threshold() == pytest.approx(EXPECTED["threshold"])
    matches = gallery.find_matches(EXPECTED["geis"])
    assert [match.name for match in matches] == names
    assert all(match.candidates[0].thumbnail.startswith(b"\xff\xd8") for match in matches)

    assert gallery.enroll(names[0], EXPECTED["geis"][0]) == 0
    assert gallery.forget(names[0]) == 1
    assert (
        gallery.enroll("again", EXPECTED["geis"][0], RELEASED / "0.2.0" / "model.safetensors") == 1
    )


def test_prepared_sequences_0_2_0_load():
    walks = loading.load_dataset(
        DataSettings(name="folders"), RELEASED / "0.2.0" / "folders"
    ).dataset
    assert (walks.digest, walks.labels[1]) == (EXPECTED["walks_digest"], ("人 0", "w1", "side"))
    np.testing.assert_array_equal(
        np.concatenate([*walks.read_frames(range(8))]), EXPECTED["frames"]
    )
    np.testing.assert_array_equal([walks.lengths, walks.periods], [[2, 3] * 4, EXPECTED["periods"]])
    assert [problem[:2] for problem in walks.skipped] == [("damaged image", "人 0/side/w0/9.png")]


def test_prepared_images_0_2_0_load():
    crops = loading.load_dataset(
        RetrievalDataSettings(name="crops"), RELEASED / "0.2.0" / "crops"
    ).dataset
    assert crops.digest == EXPECTED["crops_digest"]
    assert [image.mode for image in crops.read_payloads(range(8))] == ["RGB"] * 8
