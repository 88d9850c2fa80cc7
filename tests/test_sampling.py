import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gait_jax.data import augmentation
from gait_jax.data.dataset import Split
from gait_jax.data.inputs.gei import GeiLoader
from gait_jax.data.sampling import GeiSampling, SamplingIndex, sample_indices
from gait_jax.errors import UserError
from tests.batches import draw_global_batch
from tests.samples import create_random_dataset

SEQUENCE_COUNTS = np.array([1, 6, 3, 4, 2])
IDENTITIES = np.repeat(np.arange(5), SEQUENCE_COUNTS)
LENGTHS = np.arange(16) * 3 + 1
INDEX = SamplingIndex(
    SEQUENCE_COUNTS.cumsum() - SEQUENCE_COUNTS,
    SEQUENCE_COUNTS,
    np.minimum(SEQUENCE_COUNTS, 2),
    IDENTITIES,
    LENGTHS,
    LENGTHS // 2 + 1,
)
DATASET = create_random_dataset(SEQUENCE_COUNTS)
PROTOCOL = Split(np.arange(1, 16), np.array([0]), {}, gallery_like=DATASET.views == 1)
sample_indices_jit = jax.jit(sample_indices, static_argnums=(2, 3))


@given(st.integers(0, 10**6), st.sampled_from(["period", (4, 9)]))
def test_sample_indices_respects_identities_and_windows(seed, window):
    settings = GeiSampling(people=3, walks=4, window=window)
    identity, sequence, start, length = map(
        np.asarray, sample_indices_jit(INDEX, jax.random.key(seed), settings, 6)[:4]
    )
    assert len(set(identity)) == 3
    assert (IDENTITIES[sequence] == identity[:, None]).all()
    for group_identities, group_sequences in zip(
        identity.reshape(3, 4), sequence[:, 0].reshape(3, 4), strict=True
    ):
        assert len(set(group_identities)) == 1
        assert len(set(group_sequences)) == min(4, SEQUENCE_COUNTS[group_identities[0]])
    assert (sequence[:, 1] - INDEX.identity_start[identity] < 2).all()
    assert ((start >= 0) & (start + length <= LENGTHS[sequence])).all()
    if window == "period":
        assert ((start % 2 == 0) & (length == INDEX.period[sequence])).all()
    else:
        assert ((length <= 9) & (length >= np.minimum(4, LENGTHS[sequence]))).all()


def sample_batch(settings, memory_budget=1e9, device_count=1):
    loader = GeiLoader(DATASET, PROTOCOL, settings, (64, 44), memory_budget)
    return draw_global_batch(loader, device_count, step=7)


def test_template_is_mean_of_one_gait_period():
    batch = sample_batch(GeiSampling(people=4, walks=2, window="period"))
    for image, identity, view in zip(batch.images, batch.people, batch.views, strict=True):
        indices = np.flatnonzero((DATASET.identities == identity + 1) & (DATASET.views == view))
        windows = [s[i : i + 4] for s in DATASET.read_frames(indices) for i in range(0, len(s), 2)]
        assert any(np.allclose(w.mean(0)[:, 10:54] / 255, image[..., 0]) for w in windows)
    assert (batch.partner_views == 1).all()


@pytest.mark.parametrize("window", ["whole", (2, 6)])
def test_batch_is_invariant_to_streaming_and_device_count(window):
    augment = {"coats": 0.5, "erase": 0.5, "shift": 2}
    settings = GeiSampling(
        people=4, walks=2, window=window, augment=augment, clips=2 * (window != "whole")
    )
    chex.assert_trees_all_close(
        sample_batch(settings),
        sample_batch(settings, device_count=4),
        sample_batch(settings, 0, 2),
        atol=1e-6,
    )


def test_clips_are_consecutive_frames_of_sampled_identity():
    batch = sample_batch(GeiSampling(people=4, walks=2, window=(4, 9), clips=2))
    for image, identity in zip(batch.images, batch.people, strict=True):
        stacks = DATASET.read_frames(np.flatnonzero(DATASET.identities == identity + 1))
        windows = [s[i : i + 3, :, 10:54] / 255 for s in stacks for i in range(len(s) - 2)]
        for clip in np.moveaxis(image[..., 1:], -1, 0).reshape(2, 3, 64, 44):
            assert any(np.allclose(clip, run) for run in windows)


def test_too_few_identities_raise_user_error():
    with pytest.raises(UserError, match="has 4 identities"):
        sample_batch(GeiSampling(people=5))


def test_coat_erase_and_shift_change_expected_pixels():
    bar = jnp.zeros((64, 44)).at[:, 20:24].set(1)
    dilated = augmentation.add_coat(bar, jax.random.key(0))
    rows, columns = np.nonzero(dilated > bar)
    assert 8 <= rows.min() < rows.max() < 46
    assert 18 <= columns.min() < columns.max() < 26
    assert 0.8 < augmentation.erase_rectangle(jnp.ones((64, 44)), jax.random.key(0)).mean() < 0.995
    shifted = augmentation.shift_template(bar, jnp.array([0, 1.5]))
    chex.assert_trees_all_close(shifted, (jnp.roll(bar, 1, 1) + jnp.roll(bar, 2, 1)) / 2)


def test_warp_body_shape_is_bounded_and_preserves_first_and_last_rows():
    rows = jnp.broadcast_to(jnp.arange(64.0)[None, :, None], (2, 64, 44))
    shifted = augmentation.warp_body_shape(rows, jax.random.key(0), 1) - rows
    assert 0.2 < abs(shifted).max() < 4
    chex.assert_trees_all_close(shifted[:, ::63], jnp.zeros((2, 2, 44)), atol=1e-4)
    noise = jax.random.uniform(jax.random.key(1), (2, 64, 44))
    chex.assert_trees_all_close(augmentation.warp_body_shape(noise, jax.random.key(0), 0), noise)


def test_identity_key_is_shared_only_within_identity():
    index = SamplingIndex(np.arange(0, 20, 4), *np.full((2, 5), 4), *np.ones((3, 20), int))
    samples = sample_indices(
        index, jax.random.key(0), GeiSampling(people=4, walks=3), max_example_count=4
    )
    keys = np.asarray(jax.random.key_data(samples.identity_key))[:, 0]
    assert ((keys[:, None] == keys) == np.equal.outer(*[np.asarray(samples.identity)] * 2)).all()
