"""Pickles whose frames are in lexicographic order."""

import pickle

import numpy as np
import pytest

from gait_jax.data import files, pickles, silhouettes
from gait_jax.data.frame_order import find_temporal_order
from tests.samples import render_walker_masks

MASKS = render_walker_masks(frames=60)
FRAMES = silhouettes.align_masks(MASKS).frames


def sort_lexicographically(frames, numbers):
    return frames[sorted(range(len(frames)), key=lambda index: f"{numbers[index]}.png")]


@pytest.mark.parametrize("first_number", [0, 1, 3])
@pytest.mark.parametrize("convert", [np.array, list, lambda frames: frames[..., None] / 255])
def test_load_frames_restores_temporal_order(tmp_path, caplog, first_number, convert):
    stored = sort_lexicographically(FRAMES, first_number + np.arange(len(FRAMES)))
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(convert(stored)))
    np.testing.assert_array_equal(pickles.load_frames(path), convert(FRAMES))
    assert f"Reordered the frames of {path}" in caplog.text


def test_unaligned_masks_with_missing_frame_are_restored(tmp_path):
    times = np.delete(np.arange(len(MASKS)), 33)
    (path := tmp_path / "a.pkl").write_bytes(
        pickle.dumps(sort_lexicographically(MASKS[times], times + 1))
    )
    np.testing.assert_array_equal(files.read_single_sequence(path), FRAMES[times])


@pytest.mark.parametrize(
    "frames",
    [
        FRAMES,
        FRAMES[::-1],
        FRAMES[::2],
        FRAMES.repeat(3, axis=0),
        np.delete(FRAMES, np.r_[10:16, 40:45], axis=0),
        np.tile(FRAMES[:22:2], (8, 1, 1)),
        FRAMES[[0] * 20],
        np.full((20, 8, 8), np.inf),
        np.zeros((20, 0, 8)),
        np.arange(20),
        [frame[: 64 - index % 2] for index, frame in enumerate(FRAMES)],
    ],
)
def test_other_sequences_keep_their_order(frames):
    assert find_temporal_order(frames) is None
