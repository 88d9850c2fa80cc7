"""Clips as a model's input, and the strip network that takes them."""

import chex
import jax
import numpy as np
import pytest

import gait_jax
from gait_jax.data.inputs.clips import ClipInput, ClipLoader
from gait_jax.data.sampling import FrameSampling
from gait_jax.errors import UserError
from gait_jax.storage import read_json
from tests.batches import draw_global_batch
from tests.samples import WALKERS
from tests.test_frames import DATASET, SPLIT

INPUT = ClipInput((64, 44), clip_length=3, clip_count=4)
TINY_SEQUENCE = WALKERS | {
    "train": {"steps": 300, "people": 4, "walks": 2, "frames": 6, "devices": 1, "log_every": 50},
    "method": {"clips_per_set": 2, "set_count": 2, "features": 16},
    "method.clip_layers": [{"width": 16, "size": 4, "stride": 4}],
    "method.joint_layers": [{"width": 16, "size": 1}],
    "method.optimizer.rate": 0.01,
    "data.walkers.views": [72, 90],
    "method.temperature": 0.3,
    "train.augment": {"coats": 0, "bags": 0, "erase": 0},
    "evaluation.baseline": False,
}


def draw_clips(max_resident_bytes=1e9, device_count=1, **augment):
    settings = FrameSampling(people=4, walks=2, frames=6, augment=augment)
    loader = ClipLoader(3, DATASET, SPLIT, settings, (64, 44), max_resident_bytes)
    return draw_global_batch(loader, device_count)[:2]


def test_training_clips_are_consecutive_masks_from_each_half():
    frames, identities = draw_clips()
    for pixels, identity in zip(frames.pixels[..., 0], identities, strict=True):
        sequences = DATASET.read_payloads(np.flatnonzero(DATASET.identities == identity))
        masks = next(
            masks
            for masks in (sequence[..., 10:54] > 127 for sequence in sequences)
            if (masks == pixels[0]).all((1, 2)).any()
        )
        indices = np.array([(masks == frame).all((1, 2)).argmax() for frame in pixels])
        np.testing.assert_array_equal(masks[indices], pixels)
        expected = np.minimum(indices[::3, None] + np.arange(3), len(masks) - 1)
        np.testing.assert_array_equal(indices, expected.ravel())
        assert indices[0] <= max(len(masks) - 2, 1) // 2 <= indices[3]


def test_augmented_clips_stay_binary_whether_resident_or_streamed():
    resident = draw_clips(coats=0.5, flip=0.5)
    chex.assert_trees_all_equal(resident, draw_clips(0, 2, coats=0.5, flip=0.5))
    assert set(np.unique(resident[0].pixels)) == {0, 1}


@pytest.mark.parametrize(
    ("length", "expected"), [(2, [0, 1, 1] * 4), (10, [1, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9])]
)
def test_inference_and_export_take_evenly_spaced_clips(length, expected):
    frames = np.random.default_rng(0).integers(256, size=(12, 64, 64), dtype=np.uint8)
    ((_, bits),) = INPUT.encode([frames[:length]])
    pixels = jax.jit(INPUT.preprocess)(bits).pixels[0, ..., 0]
    np.testing.assert_array_equal(pixels, frames[expected, :, 10:54] > 127)
    select_clips = jax.jit(INPUT.get_export_signature()[1])
    np.testing.assert_array_equal(select_clips(frames / 255, np.arange(12) < length), bits[0])


def test_frame_count_must_be_a_multiple_of_the_clip_length():
    with pytest.raises(UserError, match=r"train\.frames=7 must be a multiple"):
        INPUT.create_loader(None, SPLIT, FrameSampling(frames=7))


def test_network_learns(tmp_path):
    gait_jax.run("strips_sequence_casia_b_cpu", None, tmp_path, TINY_SEQUENCE)
    losses = [loss for _, loss in read_json(tmp_path / "details.json")["curves"]["train/loss"]]
    assert losses[-1] < 0.8 * np.log(7) < losses[0], losses  # Six negatives: chance is log 7.
