import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gait_jax.data import warping
from gait_jax.data.augmentation import Augmentation, augment_sequence

FRAMES = np.random.default_rng(0).random((3, 64, 44), np.float32)
KEYS = jax.random.split(jax.random.key(0), 50)
CORNERS = np.array([[-32, 32, -32, 32], [-32, -32, 32, 32], [1, 1, 1, 1]])


def project(homographies, points):
    projected = np.asarray(homographies) @ points
    return projected[:, :2] / projected[:, 2:]


@pytest.mark.parametrize("name", ["flip", "rotation", "perspective", "affine"])
def test_warp_matches_opencv(name):
    homography = getattr(warping, f"sample_{name}")(KEYS[0])
    to_center = np.array([[1, 0, -21.5], [0, 1, -31.5], [0, 0, 1]])
    matrix = np.linalg.inv(to_center) @ np.asarray(homography) @ to_center
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    expected = [cv2.warpPerspective(frame, matrix, (44, 64), flags=flags) for frame in FRAMES]
    actual = jax.jit(warping.warp_frames)(FRAMES, homography)
    np.testing.assert_allclose(actual, expected, atol=0.03)  # OpenCV may round to 1/32 pixel.


def test_perspective_moves_corners_inward_along_their_rows():
    shifts = 32 - abs(project(jax.jit(jax.vmap(warping.sample_perspective))(KEYS), CORNERS))
    np.testing.assert_allclose(shifts[:, 1], 0, atol=1e-4)
    assert 0 <= shifts[:, 0].min() < 0.5 < 9.5 < shifts[:, 0].max() <= 10


def test_affine_warp_stays_near_the_identity():
    homographies = jax.jit(jax.vmap(warping.sample_affine))(KEYS)
    np.testing.assert_allclose(homographies[:, 2], np.tile([0, 0, 1], (50, 1)), atol=1e-5)
    assert 5 < abs(project(homographies, CORNERS[:, :3]) - CORNERS[:2, :3]).max() < 15


def test_flip_applies_to_whole_sequences_with_its_probability():
    settings = Augmentation(flip=0.3)
    outputs = jax.jit(jax.vmap(lambda key: augment_sequence(jnp.array(FRAMES), key, settings)))(
        KEYS
    )
    is_flipped = [np.array_equal(output, FRAMES[..., ::-1]) for output in outputs]
    is_unchanged = [np.array_equal(output, FRAMES) for output in outputs]
    assert np.logical_xor(is_flipped, is_unchanged).all()
    assert 8 <= sum(is_flipped) <= 22
