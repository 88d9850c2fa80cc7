"""Frame sequences as a model's input, and distances between parts."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gait_jax.data.dataset import Split
from gait_jax.data.inputs.frames import FrameInput, FrameLoader, get_bucket_length
from gait_jax.data.sampling import FrameSampling, sample_frame_indices
from gait_jax.evaluation import distances, verification
from gait_jax.evaluation.retrieval import RecordLabels, rank_matches
from gait_jax.methods.method import Embedding
from tests.batches import draw_global_batch
from tests.samples import create_random_dataset

DATASET = create_random_dataset([3, 4, 2, 3])
SPLIT = Split(np.arange(12), np.arange(0), {}, gallery_like=np.ones(12, bool))
LENGTHS = np.array([1, 3, 6, 7, 40])
sample_compiled = jax.jit(sample_frame_indices, static_argnums=(2, 3))


@given(st.integers(0, 10**6), st.booleans())
def test_sampled_frames_are_distinct_and_then_repeat(seed, ordered):
    settings = FrameSampling(frames=6, ordered=ordered)
    sampled = np.asarray(sample_compiled(jax.random.key(seed), LENGTHS, settings, 40))
    for indices, length in zip(sampled, LENGTHS, strict=True):
        valid = indices[:length]
        assert len(set(valid)) == len(valid)
        assert 0 <= valid.min() <= valid.max() < length
        np.testing.assert_array_equal(indices, np.resize(valid, 6))
        assert not ordered or (np.diff(valid) == 1).all()


def test_skipping_samples_increasing_frames_within_a_longer_run():
    settings = FrameSampling(frames=6, ordered=True, skip=3)
    lengths = np.array([3, 7, 40]).repeat(100)
    sampled = np.asarray(sample_compiled(jax.random.key(0), lengths, settings, 40))
    assert (sampled[:100] == [0, 1, 2] * 2).all()
    assert (np.diff(sampled[100:]) > 0).all()
    assert set(np.ptp(sampled[200:], axis=1)) == {5, 6, 7, 8}


def draw_batch(max_resident_bytes, device_count, **keys):
    settings = FrameSampling(people=4, walks=2, frames=7, **keys)
    loader = FrameLoader(DATASET, SPLIT, settings, (64, 44), max_resident_bytes)
    return draw_global_batch(loader, device_count)[:3]


def test_batch_holds_frames_of_its_identity_with_their_mask():
    frames, identities, _ = draw_batch(1e9, 1, ordered=True)
    assert not frames.mask.all()
    for pixels, mask, identity in zip(*frames, identities, strict=True):
        sequences = DATASET.read_payloads(np.flatnonzero(DATASET.identities == identity))
        windows = [
            s[i : i + 7, :, 10:54] / 255 for s in sequences for i in range(max(len(s) - 6, 1))
        ]
        valid = pixels[mask, ..., 0]
        assert any(len(w) == len(valid) and np.allclose(w, valid) for w in windows)


def test_streaming_and_device_count_do_not_change_a_batch():
    augment = {"coats": 0.5, "bags": 0.5, "erase": 0.5}
    chex.assert_trees_all_close(
        draw_batch(1e9, 1, augment=augment), draw_batch(0, 2, augment=augment), atol=1e-6
    )


def test_warp_shared_within_an_identity_is_rejected():
    with pytest.raises(ValueError, match="reveals the identity"):
        FrameSampling(augment={"build": 1})


def test_bucket_count_and_padding_are_bounded():
    lengths = np.arange(1, 10_001)
    buckets = np.array([get_bucket_length(length) for length in lengths.tolist()])
    assert len(set(buckets)) == 20
    assert ((lengths <= buckets) & (buckets <= np.maximum(1.5 * lengths, 16))).all()


def test_inference_keeps_every_frame():
    sequences = [np.arange(n, dtype=np.uint8).reshape(n, 1, 1) for n in (20, 3, 70, 17)]
    blocks = list(FrameInput((64, 44)).encode(sequences))
    assert [block.positions.tolist() for block in blocks] == [[1], [0, 3], [2]]
    for positions, (frames, frame_masks) in blocks:
        for position, padded, mask in zip(positions, frames, frame_masks, strict=True):
            np.testing.assert_array_equal(padded[mask], sequences[position])


@given(st.integers(0, 1000), st.sampled_from([1, 3]))
def test_part_distances_equal_a_literal_mean(seed, part_count):
    queries, gallery = np.random.default_rng(seed).normal(size=(2, 9, part_count, 4))
    expected = np.array([[np.linalg.norm(q - g, axis=1).mean() for g in gallery] for q in queries])
    np.testing.assert_allclose(verification.compute_distances(queries, gallery), expected)
    np.testing.assert_array_equal(distances.find_nearest(queries, gallery), expected.argmin(axis=1))
    tags = RecordLabels(np.arange(9), None)
    ranks = (expected <= expected.diagonal()[:, None]).sum(axis=1)
    np.testing.assert_array_equal(rank_matches(queries, gallery, tags, tags).first, ranks)


def test_reranking_of_repeated_parts_equals_that_of_one_part():
    queries, gallery = np.random.default_rng(0).normal(size=(2, 30, 1, 4))
    tags = RecordLabels(np.arange(30) % 6, None)
    actual = rank_matches(queries.repeat(2, 1), gallery.repeat(2, 1), tags, tags, True)
    chex.assert_trees_all_close(actual, rank_matches(queries, gallery, tags, tags, True))


def test_cosine_embedding_ignores_feature_length():
    features = jnp.array([[3.0, 4.0], [30.0, 40.0]])
    actual = Embedding(lambda variables, x: x, distance="cosine").arrange_parts(features)
    np.testing.assert_allclose(actual, [[[0.6, 0.8]]] * 2, rtol=1e-6)
