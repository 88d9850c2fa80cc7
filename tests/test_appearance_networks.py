"""End-to-end runs of the teacher, the student and DCapNet on synthetic images."""

import pickle
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import flatten_dict
from PIL import Image

import gait_jax
from gait_jax.data import loading, viewpoints
from gait_jax.data.inputs.images import ImageInput, ImageLoader
from gait_jax.data.records import Label
from gait_jax.data.sampling import ImageSampling
from gait_jax.data.settings import RetrievalDataSettings
from gait_jax.errors import UserError
from gait_jax.main import main
from gait_jax.model.files import open_model
from gait_jax.nn import resnet
from gait_jax.nn.foreign import get_torch_name
from gait_jax.storage import read_json
from tests.batches import draw_global_batch
from tests.samples import draw_person_crop

SMALL_OVERRIDES = {
    "data.name": "crops",
    "data.size": [32, 16],
    "train.people": 8,
    "train.devices": 1,
}


def write_crop_dataset(root, identities):
    rows = ["file,view"]
    for identity in identities:
        for shot in range(4):
            path = root / f"p{identity}" / f"c{shot % 2}" / f"{shot}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            draw_person_crop(identity, shot).save(path)
            rows.append(f"{path.relative_to(root)},{viewpoints.VIEWPOINT_NAMES[shot % 2]}")
    root.with_suffix(".csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module")
def crops_root(tmp_path_factory):
    return write_crop_dataset(tmp_path_factory.mktemp("crops") / "identities", range(48))


def write_random_weights(directory, depth):
    rng, zeros = np.random.default_rng(0), jnp.zeros((1, 32, 32, 3))
    shapes = flatten_dict(jax.eval_shape(resnet.ResNet(depth).init, jax.random.key(0), zeros))

    def create_array(name, shape):
        if name != "kernel":
            return np.full(shape, name in ("scale", "var"), np.float32)
        return rng.standard_normal(shape[::-1], np.float32) / np.float32(np.prod(shape[:3]) ** 0.5)

    torch_weights = {
        get_torch_name(p[1:]): create_array(p[-1], leaf.shape) for p, leaf in shapes.items()
    }
    torch_weights = {
        n: x.swapaxes(2, 3).copy() if x.ndim == 4 else x for n, x in torch_weights.items()
    }
    safetensors.numpy.save_file(torch_weights, directory / "model.safetensors")
    return str(directory)


@pytest.fixture(scope="module")
def teacher_overrides(tmp_path_factory):
    backbone = {"weights": write_random_weights(tmp_path_factory.mktemp("weights"), 18)}
    return {
        "train": {"steps": 60, "people": 8, "images": 2, "devices": 1, "augment": {"shift": 1}},
        "method": {"backbone": backbone | {"strides": [1, 2], "features": 16}},
    }


@pytest.fixture(scope="module")
def teacher_workdir(crops_root, teacher_overrides, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "dda_market1501_cpu"
    gait_jax.run("dda_market1501_cpu", crops_root, workdir, SMALL_OVERRIDES | teacher_overrides)
    return workdir


def test_teacher_training_updates_only_unfrozen_layers(teacher_workdir, teacher_overrides):
    assert read_json(teacher_workdir / "results.json")["metrics"]["rank1"] > 60  # Chance is 4.
    model = open_model(teacher_workdir)
    initial = model.config.method.backbone.load_imagenet_variables()
    final = model.variables["network"]
    for collection in ("params", "batch_stats"):
        before, after = initial[collection]["resnet"], final[collection]["resnet"]
        for frozen in ("bn1", "layer1.1"):
            chex.assert_trees_all_equal(before[frozen], after[frozen])
        with pytest.raises(AssertionError):
            chex.assert_trees_all_close(before["layer2.0"], after["layer2.0"])
    assert final["params"]["attention_layer2.1"]["channel_mix"][1] != 0
    assert "Attention maps" in (teacher_workdir / "report.html").read_text()


def test_evaluate_scores_trained_network_on_other_dataset(teacher_workdir, tmp_path):
    for identity in range(100, 110):
        for camera, name in enumerate("ab"):
            (tmp_path / f"cam_{name}").mkdir(exist_ok=True)
            draw_person_crop(identity, camera).save(tmp_path / f"cam_{name}" / f"{identity}_0.bmp")
    before = (teacher_workdir / "results.json").read_bytes()
    results = gait_jax.evaluate(teacher_workdir, "viper", tmp_path)
    assert (results["splits"], results["dataset"]) == (10, "viper")
    assert results["metrics"]["rank1"] > 60
    assert (teacher_workdir / "results.json").read_bytes() == before


def test_embed_and_export_use_training_preprocessing(teacher_workdir, crops_root, tmp_path):
    files, model = sorted(crops_root.glob("p1*/c0/0.png")), gait_jax.load(teacher_workdir)
    features = model.embed(files)
    arrays = np.stack([Image.open(file) for file in files])
    chex.assert_trees_all_close(features, model.embed(arrays), model.embed(arrays / 255))
    with pytest.raises(UserError, match="Pass them separately"):
        model.embed(crops_root)

    gait_jax.export(teacher_workdir, tmp_path / "model.jax")
    program = jax.export.deserialize(bytearray((tmp_path / "model.jax").read_bytes()))
    scaled = np.float32([Image.open(file).resize((16, 32)) for file in files]) / 255
    np.testing.assert_allclose(program.call(scaled), features, atol=1e-4)


def test_missing_weights_raise_before_run_starts(crops_root, teacher_overrides, tmp_path):
    missing = {"method.backbone.weights": str(tmp_path / "absent")}
    with pytest.raises(UserError, match="Download their model"):
        gait_jax.run(
            "dda_market1501_cpu",
            crops_root,
            tmp_path,
            SMALL_OVERRIDES | teacher_overrides | missing,
        )
    assert not (tmp_path / "run.json").exists()


def create_student_overrides(teacher_overrides):
    method = {
        "teacher": teacher_overrides,
        "shrink": 1,
        "width": 4,
        "warm_up": 0,
        "generate_every": 1,
    }
    return SMALL_OVERRIDES | {"train.augment.shift": 1, "train.log_every": 10, "method": method}


@pytest.mark.slow
def test_student_trains_with_teacher_from_sibling_workdir(
    teacher_workdir, teacher_overrides, crops_root, tmp_path
):
    workdir = teacher_workdir.with_name("student")
    warm_up_overrides = {"train.steps": 300, "method.warm_up": 1, "method.gan_optimizer.rate": 4e-3}
    overrides = create_student_overrides(teacher_overrides) | warm_up_overrides
    metrics = gait_jax.run("dgnet_market1501_cpu", crops_root, workdir, overrides)["metrics"]
    assert metrics["rank1"] > 60
    assert not (workdir / "teacher").exists()
    student_copy = open_model(workdir).variables["teacher"]
    teacher_variables = open_model(teacher_workdir).variables["network"]
    chex.assert_trees_all_equal(student_copy, teacher_variables)
    curves = read_json(workdir / "details.json")["curves"]
    for term in ("reconstruction", "partner_reconstruction"):
        assert curves[f"student/{term}"][-1][1] < 0.9 * curves[f"student/{term}"][0][1]

    command = ["translate", str(workdir), "--out", str(tmp_path / "grid.png")]
    assert main([*command, str(crops_root / "p1"), str(crops_root / "p2" / "c0" / "0.png")]) == 0
    assert len(np.asarray(Image.open(tmp_path / "grid.png"))) > (6 + 3) * 128
    assert main([*command, str(crops_root)]) == 2


def test_student_trains_missing_teacher_and_evaluates_without_it(
    teacher_overrides, crops_root, tmp_path
):
    control = {"train.steps": 2, "method.generate": False, "method.fine_head": False}
    workdir, overrides = tmp_path / "student", create_student_overrides(teacher_overrides) | control
    results = gait_jax.run("dgnet_market1501_cpu", crops_root, workdir, overrides)
    assert read_json(workdir / "teacher" / "results.json")["steps"] == 60
    shutil.rmtree(workdir / "teacher")
    assert gait_jax.evaluate(workdir)["metrics"] == results["metrics"]


@pytest.mark.slow
def test_student_training_is_invariant_to_device_count(
    teacher_workdir, teacher_overrides, crops_root
):
    curves = []
    for devices in (1, 2):
        changes = {"train.steps": 3, "train.log_every": 1, "train.devices": devices}
        changes |= {"method.dropout": [0.5, 0.75], "method.gan_optimizer.kind": "sgd"}
        workdir = teacher_workdir.with_name(f"on_{devices}")
        gait_jax.run(
            "dgnet_market1501_cpu",
            crops_root,
            workdir,
            create_student_overrides(teacher_overrides) | changes,
        )
        curves.append(read_json(workdir / "details.json")["curves"])
    assert "student/soft_labels" in curves[0]
    chex.assert_trees_all_close(*curves, rtol=0.02, atol=1e-3)


def test_dcapnet_learns_identities_and_viewpoints_and_scores_targets(
    crops_root, tmp_path, monkeypatch
):
    monkeypatch.setenv("GAIT_DATA", str(tmp_path))
    write_crop_dataset(tmp_path / "crops", range(100, 120))
    overrides = SMALL_OVERRIDES | {
        "data": {"size": [64, 40], "targets": ["crops"]},
        "train": {"steps": 150, "images": 2, "augment": {"shift": 1, "zoom": 0, "light": 0}},
        "method": {"width": 8, "capsule_types": 2, "capsule_size": 16, "passes": 2},
    }
    with pytest.raises(UserError, match=r"crops.csv does not exist.*margin_weight=0"):
        gait_jax.run("dcapnet_cuhk03_cpu", crops_root, tmp_path / "run", overrides)
    overrides["data.viewpoints"] = str(crops_root.with_suffix(".csv"))
    metrics = gait_jax.run("dcapnet_cuhk03_cpu", crops_root, tmp_path / "run", overrides)["metrics"]
    assert metrics["rank1"] > 40
    assert metrics["rank1/mean"] == metrics["rank1/crops"] > 40
    directions = metrics["rank1/crops"], metrics["rank1_reverse/crops"]
    assert metrics["rank1_bidirectional/crops"] == pytest.approx(np.mean(directions), abs=0.01)
    curves = read_json(tmp_path / "run" / "details.json")["curves"]
    for term in ("train/margin", "train/quadruplet"):
        assert curves[term][-1][1] < 0.9 * curves[term][0][1]


def test_read_viewpoints_accepts_tables_and_va_reid_pickles(tmp_path):
    names = ["0006_04.jpg", "1_007_2_06.png"]
    record_labels = [Label("0006", name, "1") for name in names]
    table, pickle_path = tmp_path / "views.csv", tmp_path / "labels.pkl"
    table.write_text("\ufeffFile;View\n\n0006_05.jpg; Back\n0006_04.jpg;SIDE\n")
    labels = {"0007_c1_05.jpg": (1, "side"), "0007_c2_06.jpg": (2, "back_side")}
    pickle_path.write_bytes(pickle.dumps(labels))
    for file in (table, pickle_path):
        assert viewpoints.read_viewpoints(file, "cuhk03", record_labels).tolist() == [1, 2]

    for text, message in [("0006_04.jpg,top", "row 2: the view is 'top'"), ("", "no view for")]:
        table.write_text(f"file,view\n{text}")
        with pytest.raises(UserError, match=message):
            viewpoints.read_viewpoints(table, "cuhk03", record_labels)
    pickle_path.write_bytes(pickle.dumps(print))
    with pytest.raises(UserError, match="not one of VA-ReID's"):
        viewpoints.read_viewpoints(pickle_path, "cuhk03", record_labels)


def test_holdout_uses_training_identities(crops_root):
    _, crops, (full_split, *_), _ = loading.load_dataset(
        RetrievalDataSettings(name="crops"), crops_root
    )
    holdout_split, *_ = loading.load_dataset(
        RetrievalDataSettings(name="crops", holdout=5), crops_root
    ).splits
    assert sorted([*holdout_split.train, *holdout_split.gallery]) == sorted(full_split.train)
    assert (
        len(set(crops.identities[holdout_split.probe_indices])),
        len(holdout_split.probe_indices),
    ) == (5, 10)


def test_image_batch_is_invariant_to_streaming_and_device_count(crops_root):
    _, crops, (split, *_), _ = loading.load_dataset(RetrievalDataSettings(name="crops"), crops_root)
    augment = {"shift": 2, "zoom": 0.1, "light": 0.2, "erase": 0.5}
    sampling, views = ImageSampling(people=4, images=2, augment=augment), split.train % 3

    def sample_batch(memory_budget, device_count):
        loader = ImageLoader(
            crops, split.train, views, sampling, ImageInput((16, 8)), memory_budget
        )
        return draw_global_batch(loader, device_count)

    chex.assert_trees_all_close(sample_batch(1e9, 1), sample_batch(0, 2), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dda_market1501", "dgnet_market1501", "dcapnet_cuhk03"])
def test_paper_configs_run_one_step_on_cpu(name, tmp_path):
    small_directory = write_crop_dataset(tmp_path / "small", range(6))
    backbone = {"weights": write_random_weights(tmp_path, 50)}
    train = {"steps": 1, "people": 2, "devices": 1, "log_every": 1}
    method_overrides = {
        "dda": {"method.backbone": backbone},
        "dgnet": {
            "method": {"backbone": backbone | {"attention": "none", "pool": "max"}, "warm_up": 0},
            "method.teacher": {"train": train | {"steps": 0}, "method": {"backbone": backbone}},
        },
        "dcapnet": {
            "data": {"viewpoints": str(small_directory.with_suffix(".csv")), "targets": []}
        },
    }[name.split("_")[0]]
    results = gait_jax.run(
        name,
        small_directory,
        tmp_path / "run",
        {"data.name": "crops", "train": train} | method_overrides,
    )
    assert results["steps"] == 1
