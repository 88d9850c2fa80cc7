"""Tests the simulator's kinematics, rendering and determinism."""

from pathlib import Path

import numpy as np
import pytest

from gait_jax.data import silhouettes
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import walkers
from gait_jax.errors import UserError
from gait_jax.settings import parse_settings
from gait_jax.simulation import body, camera, gait, scenes, segmentation, skeleton, traits
from gait_jax.simulation.body_shape import BodyShape
from gait_jax.simulation.geometry import Ellipsoid, Limb, Material, stack_limbs

CYCLE = np.linspace(0, 2 * np.pi, 20, endpoint=False)
LOOKS = ["studio", "anywhere"]


def create_person(index=0):
    return body.sample_person(np.random.default_rng(index))


def animate_limbs(person, bag=False, coat=False, seed=0):
    return body.animate_person(person, CYCLE, np.random.default_rng(seed), bag=bag, coat=coat)


def compute_mean_frame(masks):
    return np.mean([silhouettes.normalize_silhouette(mask) for mask in masks], axis=0)


def compute_correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def render_dataset(**overrides):
    overrides = {"train_people": 2, "test_people": 1, "views": [0, 90], "frames": 7} | overrides
    settings = parse_settings(DataSettings, {"name": "walkers", "walkers": overrides}, "test")
    return {
        walk.label: walk.frames
        for job in walkers.list_tasks(Path(), settings)
        for walk in job.read()
    }


def filter_split(sequences, split):
    return {label: frames for label, frames in sequences.items() if label.person.startswith(split)}


@pytest.mark.parametrize("look", LOOKS)
def test_sequences_depend_on_seed_but_not_dataset_size(look):
    few, more = render_dataset(look=look), render_dataset(look=look, train_people=3, test_people=2)
    assert all(np.array_equal(frames, more[label]) for label, frames in few.items())
    other = filter_split(render_dataset(look=look, seed=1), "test")
    assert not any(np.array_equal(frames, few[label]) for label, frames in other.items())


@pytest.mark.parametrize("look", LOOKS)
def test_templates_only_keeps_the_geis_and_the_test_frames(look):
    full, small = render_dataset(look=look), render_dataset(look=look, templates_only=True)
    for label, frames in full.items():
        is_training = label.person.startswith("train")
        expected = silhouettes.compute_template(frames)[None] if is_training else frames
        np.testing.assert_array_equal(small[label], expected)


def test_training_sequences_cover_views_and_condition_fractions():
    overrides = {"views": [0, 90, 180, 270], "frames": 1, "walks_per_person": 100}
    labels = filter_split(
        render_dataset(look="anywhere", bags=0.5, clothes=0, **overrides), "train"
    )
    assert {label.view for label in labels} == {"000", "090", "180", "270"}
    kinds = [label.sequence[:2] for label in labels]
    assert "cl" not in kinds
    assert kinds.count("bg") == pytest.approx(100, abs=20)


def test_fractions_above_one_raise_error():
    with pytest.raises(UserError, match="bags and clothes"):
        render_dataset(bags=0.6, clothes=0.6)


@pytest.mark.parametrize(("look", "min_accuracy"), [("studio", 0.8), ("anywhere", 0.25)])
def test_nearest_gei_has_same_identity(look, min_accuracy):
    sequences = filter_split(
        render_dataset(look=look, test_people=20, views=[90], frames=11), "test"
    )
    first, second = (
        np.array(
            [f.mean(axis=0).ravel() for label, f in sequences.items() if label.sequence == name]
        )
        for name in ("nm-01", "nm-02")
    )
    nearest = np.linalg.norm(first[:, None] - second, axis=-1).argmin(axis=1)
    assert np.mean(nearest == np.arange(20)) >= min_accuracy  # Chance is 0.05.


def test_gait_varies_more_between_identities_than_within():
    rng = np.random.default_rng(0)
    gaits = [create_person(index).gait for index in range(100)]
    sequences = [traits.perturb_traits(gaits[0], rng) for _ in range(100)]
    between, within = (np.std([list(vars(g).values()) for g in gs], 0) for gs in (gaits, sequences))
    assert np.all((within > 0) & (within < 0.8 * between))


def test_latent_factors_shift_correlated_traits():
    man, woman, heavy = (
        traits.sample_traits(BodyShape, traits.LatentFactors(**overrides), np.random.default_rng(0))
        for overrides in ({}, {"female": 1}, {"heavy": 2})
    )
    assert woman.hip_width / woman.shoulder_width > man.hip_width / man.shoulder_width
    assert heavy.waist_depth > man.waist_depth
    assert heavy.thigh == man.thigh


@pytest.mark.parametrize("index", range(5))
def test_joints_move_as_in_normal_walking(index):
    person = create_person(index)
    thigh, shin, _ = gait.compute_leg_angles(person.gait, gait.compute_leg_phases(CYCLE))
    knee = np.degrees(thigh - shin)[0]
    assert 45 < knee.max() < 80
    assert 0.65 <= knee.argmax() / len(CYCLE) <= 0.8

    joints = skeleton.animate_skeleton(person.shape, person.gait, CYCLE, person.hands)
    lowest = np.concatenate([joints.heels, joints.toes])[..., 2].min(axis=0)
    assert np.ptp(lowest) < 1e-9
    assert 0.01 < np.ptp(joints.skull[:, 2]) < 0.09
    assert 1.5 < joints.skull[:, 2].mean() < 1.7
    assert compute_correlation(joints.wrists[0, :, 0], joints.knees[0, :, 0]) < -0.5


def test_bags_and_coats_increase_mask_area():
    def compute_area(**options):
        sequences = [
            camera.render_masks(animate_limbs(create_person(n), seed=n, **options), 90)
            for n in range(8)
        ]
        return np.mean([compute_mean_frame(masks) for masks in sequences])

    assert min(compute_area(bag=True), compute_area(coat=True)) > 1.03 * compute_area()


@pytest.mark.parametrize("elevation", [0, 40])
def test_camera_foreshortens_an_ellipsoid(elevation):
    ellipsoid = Ellipsoid(np.array([[0, 0, 0.9]]), 0.2, 0.4, 0.85)
    viewpoint = camera.Camera(view=0, elevation=elevation, distance=50)
    [mask] = camera.crop_masks(
        camera.render_images(stack_limbs([Limb(ellipsoid, ellipsoid, Material.TOP)]), viewpoint)
    )
    tall = np.hypot(0.85 * np.cos(np.radians(elevation)), 0.2 * np.sin(np.radians(elevation)))
    assert mask.shape[1] / len(mask) == pytest.approx(0.4 / tall, rel=0.04)


def test_walker_at_view_0_grows_and_at_90_faces_left():
    limbs = animate_limbs(create_person())
    ahead, behind = (
        Ellipsoid(np.array([[x, 0, 0.9]]), r, r, r) for x, r in ((0.5, 0.3), (-0.5, 0.1))
    )
    [cone] = camera.render_images(
        stack_limbs([Limb(ahead, behind, Material.TOP)]), camera.Camera(90)
    )
    assert np.nonzero(cone)[1].mean() < cone.shape[1] / 2

    limbs.centers[..., 0] += np.linspace(-1, 1, len(CYCLE))[:, None, None]
    masks = camera.render_masks(limbs, 0)
    assert len(masks[-1]) > 1.25 * len(masks[0])


def test_subsampled_frames_preserve_phase_distribution():
    for seed in range(20):
        clip, few = (
            scenes.sample_frame_times(max_frames, np.random.default_rng(seed))
            for max_frames in (1000, 21)
        )
        assert len(few) == min(len(clip), 21)
        assert np.all(np.diff(few) > 0)
        assert abs(np.exp(2j * np.pi * clip).mean() - np.exp(2j * np.pi * few).mean()) < 0.08


@pytest.mark.parametrize("faults", [0, 1])
def test_segmentation_has_gross_errors_only_with_faults(faults):
    limbs, viewpoint = animate_limbs(create_person()), camera.Camera(60)
    clean = compute_mean_frame(camera.render_masks(limbs, 60))
    sequences = [
        segmentation.render_noisy_masks(limbs, viewpoint, faults, np.random.default_rng(n))
        for n in range(60)
    ]
    assert set(np.unique(sequences[0])) == {0, 255}
    correlations = [
        compute_correlation(compute_mean_frame(camera.crop_masks(masks)), clean)
        for masks in sequences
    ]
    assert np.median(correlations) > 0.99
    assert (min(correlations) < 0.97) == bool(faults)
