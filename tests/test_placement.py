"""The bytes that each host reads and each device receives."""

from types import SimpleNamespace

import numpy as np
import pytest

from gait_jax.data.inputs.clips import ClipLoader
from gait_jax.data.inputs.frames import FrameLoader
from gait_jax.data.sampling import FrameSampling
from gait_jax.training import blocks
from gait_jax.training.devices import Devices
from tests.test_frames import DATASET, SPLIT

SAMPLING = FrameSampling(people=4, walks=2, frames=6)


def get_shard_bytes(array):
    return [shard.data.nbytes for shard in array.addressable_shards]


def test_streaming_sends_each_device_its_shard_and_the_index_once():
    loader = FrameLoader(DATASET, SPLIT, SAMPLING, (64, 44), 0)
    first, second = loader.iterate_inputs(0, range(1, 3), Devices(4))
    assert get_shard_bytes(first["sampled_frames"]) == [2 * 6 * 64 * 44] * 4
    assert first["index"] is second["index"]


def test_host_reads_only_the_examples_of_its_devices(monkeypatch):
    loader, devices = FrameLoader(DATASET, SPLIT, SAMPLING, (64, 44), 0), Devices(4)
    (expected,) = loader.iterate_inputs(0, range(1, 2), devices)
    read_counts, read_sequences = [], loader._read_sequences
    monkeypatch.setattr(
        loader, "_read_sequences", lambda x: read_counts.append(len(x)) or read_sequences(x)
    )
    devices.local = devices.all[2:]  # The second of two hosts.
    (actual,) = loader.iterate_inputs(0, range(1, 2), devices)
    assert read_counts == [4]
    np.testing.assert_array_equal(
        actual["sampled_frames"], np.array(expected["sampled_frames"])[2:]
    )


def test_resident_masks_take_one_bit_per_pixel():
    loader = ClipLoader(3, DATASET, SPLIT, SAMPLING, (64, 48), 1e9)
    (data,) = loader.iterate_inputs(0, range(1, 2), Devices(1))
    assert get_shard_bytes(data["frames"]) == [(DATASET.lengths.sum() + 1) * 64 * 48 // 8]


@pytest.mark.parametrize(
    ("memory_gib", "frame_count", "expected"),
    [(64, 1, 256), (64, 128, 64), (8, 128, 8), (1, 256, 1)],
)
def test_inference_blocks_fit_the_device_memory(memory_gib, frame_count, expected):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": memory_gib * 2**30})
    frames = np.broadcast_to(np.uint8(0), (1000, frame_count, 64, 64))
    assert (
        blocks.select_block_size(frames, blocks.get_block_limits(device, None, False)) == expected
    )
