"""`gait-jax import`, and the use of an imported model."""

import datetime
import sys
from dataclasses import replace

import chex
import numpy as np
import pytest
import safetensors.numpy

import gait_jax
from gait_jax.errors import UserError
from gait_jax.experiment.leakage import has_unknown_training_data
from gait_jax.main import main
from gait_jax.model.config import Config
from gait_jax.model.files import open_model
from gait_jax.recognition.importing import import_checkpoint, read_checkpoint
from gait_jax.storage import read_json
from tests.reid_checkpoints import ORACLE_FILE, SIZE, create_images, read_oracle
from tests.samples import draw_person_crop, format_assignments, render_walker_masks, save_frames

SMALL_BOT = {"data.size": list(SIZE), "method.depth": 18}


def import_tensors(directory, tensors, config="bot_market1501", overrides=SMALL_BOT):
    safetensors.numpy.save_file(tensors, directory / "checkpoint.safetensors")
    out = directory / "model.safetensors"
    import_checkpoint(directory / "checkpoint.safetensors", config, out, overrides)
    return out


@pytest.fixture(scope="module")
def bot_tensors():
    return read_oracle("bot18")[0]


@pytest.fixture(scope="module")
def model_path(bot_tensors, tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    checkpoint, out = directory / "checkpoint.safetensors", directory / "bot.safetensors"
    safetensors.numpy.save_file({f"module.{n}": x for n, x in bot_tensors.items()}, checkpoint)
    arguments = ["import", str(checkpoint), "--config", "bot_market1501", "--out", str(out)]
    assert main([*arguments, *format_assignments(SMALL_BOT)]) == 0
    return out


@pytest.fixture(scope="module")
def crops_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("crops")
    for identity, camera in np.ndindex(8, 2):
        (root / f"p{identity}" / f"c{camera}").mkdir(parents=True)
        draw_person_crop(identity, camera).save(root / f"p{identity}" / f"c{camera}" / "0.png")
    return root


def normalize_rows(features):
    return features / np.linalg.norm(features, axis=1, keepdims=True)


@pytest.mark.slow
def test_imported_bot_matches_toolkit_and_survives_export(model_path, tmp_path):
    gait_jax.export(model_path, tmp_path / "exported.safetensors")
    features = gait_jax.load(tmp_path / "exported.safetensors").embed(create_images())
    np.testing.assert_allclose(features, normalize_rows(read_oracle("bot18")[1]), atol=1e-5)


@pytest.mark.parametrize(
    ("model_name", "config", "overrides"),
    [
        ("osnet_ain_x0_25", "osnet_ain_x1_0", {"method.width": 0.25}),
        pytest.param("osnet_x0_25", "osnet_x0_25", {}, marks=pytest.mark.slow),
        pytest.param("osnet_x0_75", "osnet_x0_75", {}, marks=pytest.mark.slow),
        pytest.param("osnet_ibn_x1_0", "osnet_ibn_x1_0", {}, marks=pytest.mark.slow),
        pytest.param("resnet50", "resnet50", {}, marks=pytest.mark.slow),
        pytest.param("bot50", "bot", {}, marks=pytest.mark.slow),
    ],
)
def test_imported_features_match_toolkit(model_name, config, overrides, tmp_path):
    tensors, expected = read_oracle(model_name)
    overrides = overrides | {"data.size": SIZE, "method.distance": "euclidean"}
    model = gait_jax.load(import_tensors(tmp_path, tensors, f"{config}_market1501", overrides))
    np.testing.assert_allclose(model.embed(create_images()), expected, atol=1e-4 * expected.std())


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("base.conv1.weight", None, "has no tensor base.conv1.weight"),
        ("head.weight", np.ones(3), "has a tensor head.weight, which the model does not use"),
        ("bottleneck.bias", np.ones(3), r"bottleneck.bias .* has shape \(3,\)"),
        ("bottleneck.bias", np.full(512, np.nan), "bottleneck.bias .* has NaN"),
        ("module.bottleneck.bias", np.ones(512), "bottleneck.bias twice"),
    ],
)
def test_import_names_invalid_tensor(bot_tensors, tmp_path, name, tensor, message):
    tensors = {n: x for n, x in (bot_tensors | {name: tensor}).items() if x is not None}
    with pytest.raises(UserError, match=message):
        import_tensors(tmp_path, tensors)
    assert not (tmp_path / "model.safetensors").exists()


def test_import_rejects_invalid_arguments(model_path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (checkpoint := tmp_path / "a.pth").write_bytes(b"PK")
    (damaged := tmp_path / "a.safetensors").write_bytes(b"text")
    out = tmp_path / "model.safetensors"
    for arguments, message in [
        ((checkpoint, "bot_market1501", model_path), "already exists"),
        ((checkpoint, "bot_market1501", tmp_path / "model.pth"), "must name a .safetensors"),
        ((checkpoint, "demo", out), "imports no checkpoint"),
        ((checkpoint, "bot_market1501", out), r"gait-jax\[torch\]"),
        ((ORACLE_FILE.with_name("backbones.json"), "bot_market1501", out), "format is unknown"),
        ((damaged, "bot_market1501", out), "cannot be read"),
        ((tmp_path / "absent.pth", "bot_market1501", out), "does not exist"),
    ]:
        with pytest.raises(UserError, match=message):
            import_checkpoint(*arguments)
    with pytest.raises(UserError, match="`gait-jax import` converts"):
        gait_jax.load(checkpoint)


@pytest.mark.slow
def test_variable_outside_layout_keeps_initial_value(bot_tensors, tmp_path, monkeypatch):
    build = Config.build

    def build_without_neck_layout(*arguments):
        locate, ignored = (method := build(*arguments)).checkpoint_layout
        layout = method.checkpoint_layout._make(
            (lambda path: None if "neck" in path else locate(path), (*ignored, "bottleneck.*"))
        )
        return replace(method, checkpoint_layout=layout)

    monkeypatch.setattr(Config, "build", build_without_neck_layout)
    params = open_model(import_tensors(tmp_path, bot_tensors)).variables["network"]["params"]
    assert (params["neck"]["BatchNorm_0"]["scale"] == 1).all()
    assert (params["resnet"]["bn1"]["BatchNorm_0"]["bias"] == bot_tensors["base.bn1.bias"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_checkpoint_formats_give_same_tensors(is_zip, tmp_path):
    torch = pytest.importorskip("torch")
    network = torch.nn.DataParallel(torch.nn.BatchNorm1d(3).bfloat16())
    optimizer = torch.optim.Adam(network.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5])
    training_state = {"optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
    state = network.state_dict()
    for content in [
        state,
        {"model": state, "iteration": 5, **training_state},
        {"state_dict": state, "rank1": np.float32(0.9), "mAP": np.float64(0.7), **training_state},
    ]:
        torch.save(content, tmp_path / "a.pt", _use_new_zipfile_serialization=is_zip)
        tensors = read_checkpoint(tmp_path / "a.pt")
        assert list(tensors) == list(network.module.state_dict())
        assert tensors["running_var"].tolist() == [1, 1, 1]


def test_legacy_checkpoint_is_read_without_pytorch(tmp_path, monkeypatch):
    """The file has the layout of torchreid's training checkpoints, with a strided tensor."""
    monkeypatch.setitem(sys.modules, "torch", None)
    content, path = ORACLE_FILE.with_name("legacy_checkpoint.pth").read_bytes(), tmp_path / "a.pth"
    for valid in (content, content.replace(b"numpy._core", b"numpy.core")):
        path.write_bytes(valid)
        tensors = {name: tensor.tolist() for name, tensor in read_checkpoint(path).items()}
        assert tensors == {"weight": [[1, 4], [2, 5]], "num_batches_tracked": 7}
    for invalid, message in [
        (content[:-4], "cannot be read"),
        (content.replace(b"collections\nCounter", b"datetime\ndate"), "Save only the weights"),
        (content.replace(b"QK\x01K\x02K\x02", b"QK\x05K\x02K\x02"), "cannot be read"),  # Offset.
    ]:
        path.write_bytes(invalid)
        with pytest.raises(UserError, match=message):
            read_checkpoint(path)


@pytest.mark.slow
def test_torch_file_with_other_objects_is_rejected(tmp_path):
    torch = pytest.importorskip("torch")
    for content, message in [
        (torch.nn.Linear(2, 2), "Save only the weights"),
        ({"model": {}, "date": datetime.date(2020, 1, 1)}, "Save only the weights"),
        ({"net": {"weight": torch.ones(1)}}, "'net' .* is not a tensor"),
        ([torch.ones(1)], "holds a list"),
    ]:
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(UserError, match=message):
            read_checkpoint(tmp_path / "a.pt")
    (tmp_path / "a.pt").write_bytes((tmp_path / "a.pt").read_bytes()[:100])
    with pytest.raises(UserError, match="cannot be read"):
        read_checkpoint(tmp_path / "a.pt")


@pytest.mark.slow
def test_imported_model_names_nobody_before_calibration(model_path, tmp_path, caplog):
    gallery = gait_jax.Gallery(tmp_path / "gallery.db")
    gallery.enroll("0", draw_person_crop(0, 0), model_path)
    (match,) = gallery.identify(draw_person_crop(0, 0))
    assert (match["name"], match["reason"]) == (None, "no_calibration")
    assert match["candidates"][0]["name"] == "0"
    assert "gait-jax calibrate" in caplog.text
    for identity in range(1, 10):
        gallery.enroll(str(identity), [draw_person_crop(identity, camera) for camera in (0, 1)])
    gallery.calibrate()
    assert gallery.identify(draw_person_crop(0, 0))[0]["name"] == "0"


@pytest.mark.slow
def test_evaluate_scores_model_file_and_warns_of_unknown_identities(
    model_path, crops_root, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    assert main(["evaluate", str(model_path), "--dataset", "crops", "--data", str(crops_root)]) == 0
    (results_path,) = tmp_path.glob("runs/evaluate_bot/crops-*/results.json")
    assert read_json(results_path)["metrics"]["rank1"] > 25  # Chance, with 4 test identities.
    assert read_json(results_path)["training_identities"] == "unknown"
    assert "training identities are unknown" in results_path.with_name("report.html").read_text()
    assert "training identities of imported weights are unknown" in caplog.text
    with pytest.raises(UserError, match="There is no model"):
        gait_jax.evaluate("absent")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


@pytest.mark.slow
def test_evaluate_accepts_shipped_model_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for identity, view, start in np.ndindex(8, 2, 2):
        masks = render_walker_masks(identity, 54 + 36 * view, frames=24)[start::2]
        save_frames(tmp_path / f"walks/p{identity}/{view}/{start}", masks)
    results = gait_jax.evaluate("walkers", "folders", "walks")
    assert [read_json(path) for path in tmp_path.glob("runs/evaluate_walkers/*/results.json")] == [
        results
    ]


@pytest.mark.slow
def test_start_from_inherits_imported_weights_and_unknown_identities(
    model_path, crops_root, tmp_path
):
    overrides = {"start_from": str(model_path), "data.name": "crops", "train.steps": 0}
    gait_jax.run("bot_market1501", crops_root, tmp_path, SMALL_BOT | overrides)
    model, imported = open_model(tmp_path), open_model(model_path)
    chex.assert_trees_all_equal(model.variables["network"], imported.variables["network"])
    assert has_unknown_training_data(model.origin)
