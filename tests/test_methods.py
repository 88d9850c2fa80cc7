"""Tests the methods' parameter counts, dtypes and training."""

import functools
import re

import chex
import jax
import numpy as np
import pytest

import gait_jax
from gait_jax import catalog
from gait_jax.data.sampling import Batch
from gait_jax.main import main
from gait_jax.methods.capsules import networks
from gait_jax.model import config
from gait_jax.storage import read_json
from gait_jax.training.updates import compose, create_initial_state, select_due_updates
from tests.samples import TINY, TINY_GAN, WALKERS, render_walker_masks, save_frames

VIEWS = [str(angle) for angle in range(0, 181, 18)]
MORE_IDENTITIES = {
    "data.walkers.train_people": 40,
    "data.walkers.test_people": 12,
    "train.people": 8,
}
NARROW = [{"width": 8, "size": 4, "stride": 2}] * 2
SMALL_CAPSULES = (
    WALKERS
    | MORE_IDENTITIES
    | {
        "train.steps": 200,
        "train.window": "whole",
        "method.identity.convs": [{"width": 12, "size": 5, "stride": 2}] * 2,
        "method.identity.primary.width": 24,
        "method.capsules": 4,
        "method.optimizer.rate": 5e-3,
    }
)


NETWORKS = [
    name for name in catalog.list_config_names() if not name.startswith(("cddm", "xqda", "lomo"))
]


@functools.cache
def build_method_and_shapes(name):
    method = config.load_config(name).build(751 if "market" in name else 74, VIEWS)
    return method, jax.eval_shape(method.init, jax.random.key(0))


@pytest.mark.parametrize(
    ("name", "network", "millions"),
    [
        ("stn_casia_b", "network", 6.84),
        ("vstn_casia_b", "network", 7.41),
        ("nstn_casia_b", "network", 136.3),
        ("stn_casia_b_cpu", "network", 0.16),
        ("gait_gan_casia_b", "encoder", 6.9),
        ("gait_gan_casia_b", "decoder", 7.1),
        ("gait_gan_casia_b", "discriminator", 2.9),
        ("gait_gan_casia_b", "preserver", 3.8),
        ("dda_market1501", "network classifier", 30.2),
        ("dgnet_market1501", "network primary_classifier fine_classifier", 26.3),
        ("dgnet_market1501", "structure", 0.38),
        ("dgnet_market1501", "decoder", 13.0),
        ("dgnet_market1501", "discriminator", 1.02),
        ("dcapnet_cuhk03", "network", 14.4),
    ],
)
def test_parameter_counts_match_papers(name, network, millions):
    params = [build_method_and_shapes(name)[1][key]["params"] for key in network.split()]
    count = sum(leaf.size for leaf in jax.tree.leaves(params))
    assert count / 1e6 == pytest.approx(millions, rel=0.015)


# These configs repeat a network of another config.
REPEATED_NETWORKS = re.compile(
    r"duke|^(gait(set|part|gl|base)|deepgaitv2)_(?!casia_b$)|^osnet_(?!ain)|^(bot|resnet50)_market1501$"
    r"|^(dda|dgnet)_market1501$"
)


@pytest.mark.parametrize("name", [name for name in NETWORKS if not REPEATED_NETWORKS.search(name)])
def test_the_step_of_every_network_traces_in_bfloat16(name, monkeypatch):
    """On a GPU, activations are bfloat16, while state and metrics keep their dtypes."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    (method, variables), settings = build_method_and_shapes(name), config.load_config(name)
    input_spec = settings.create_input_spec()
    shape = (settings.train.batch_size, *input_spec.get_example_shape(settings.train))
    inputs = jax.eval_shape(input_spec.wrap_pixels, jax.ShapeDtypeStruct(shape, np.float32))
    images = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), x.dtype), inputs)
    labels = np.zeros((1, settings.train.batch_size), int)
    state = jax.eval_shape(lambda v: create_initial_state(v, method.updates), variables)
    step = jax.vmap(
        compose(select_due_updates(method.updates, 20 * (settings.train.steps // 20))),
        (None, 0, None),
        axis_name="devices",
    )
    batch = Batch(images, labels, labels, images, labels, np.ones(1, int))
    traced = jax.jit(step).trace(state, batch, jax.random.key(0))
    after, metrics = traced.out_info
    chex.assert_trees_all_equal_dtypes(after, state)
    assert all(metric.dtype == np.float32 for metric in metrics.values())
    assert ("bf16" in str(traced.jaxpr)) == bool(method.updates)


@pytest.mark.parametrize("shared", [True, False])
def test_routing_starts_unsaturated(shared):
    primary = jax.random.normal(jax.random.key(0), (2, 1, 200, 16)) + (1.5 if shared else 0)
    routing = networks.Routing(16, 8, 3, shared)
    capsules, _ = routing.init_with_output(jax.random.key(1), primary)
    assert 0.15 < np.linalg.norm(capsules, axis=-1).mean() < 0.9


@pytest.mark.parametrize("kind", ["ctn", "nstn", "vstn_rows"])
def test_networks_that_keep_position_beat_raw_geis(kind, tmp_path):
    metrics = gait_jax.run(f"{kind}_casia_b_cpu", None, tmp_path, SMALL_CAPSULES)["metrics"]
    assert metrics["rank1/nm"] > metrics["rank1/nm_raw_gei"] + 10


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("strips_gei_casia_b_cpu", {"method.loss": "triplet", "method.softmax_weight": 0.1}),
        ("strips_casia_b_cpu", {"data.clips": 3, "train.clips": 2, "method.clip_layers": NARROW}),
    ],
)
def test_strip_networks_beat_raw_geis(name, keys, tmp_path):
    layers = {"template_layers": NARROW, "joint_layers": [{"width": 16, "size": 3}]}
    overrides = WALKERS | MORE_IDENTITIES | {"train.steps": 150, "method": layers} | keys
    metrics = gait_jax.run(name, None, tmp_path, overrides)["metrics"]
    assert metrics["rank1/nm"] > metrics["rank1/nm_raw_gei"] + 10


@pytest.mark.parametrize("kind", ["stn", "vstn"])
def test_shared_routing_overfits_four_identities(kind, tmp_path):
    """Checks the training loss, since shared routing generalizes too slowly for a test."""
    few = {"data.walkers.train_people": 4, "train.people": 4, "train.walks": 4, "train.steps": 500}
    gait_jax.run(f"{kind}_casia_b_cpu", None, tmp_path, SMALL_CAPSULES | few)
    curves = read_json(tmp_path / "details.json")["curves"]
    for curve in curves.values():
        assert curve[-1][1] < curve[0][1] / 2


def test_gan_trains_and_translates_views(tmp_path):
    overrides = (
        TINY_GAN
        | MORE_IDENTITIES
        | {
            "train.steps": 600,
            "method.generator_optimizer.rate": 1e-2,
            "method.pixel_weight": 200,
            "method.width": 8,
        }
    )
    metrics = gait_jax.run("gait_gan_casia_b_cpu", None, tmp_path, overrides)["metrics"]
    assert metrics["l1/nm_generated"] < metrics["l1/nm_input"]
    assert metrics["rank1/nm_encoder"] > metrics["rank1/nm_raw_gei"] + 10
    assert metrics["rank1/nm"] > 2 * 100 / 12
    assert "Generated views" in (tmp_path / "report.html").read_text()

    save_frames(tmp_path / "walk", render_walker_masks())
    command = ["translate", str(tmp_path), "--out", str(tmp_path / "views.png")]
    assert main([*command, str(tmp_path / "walk")]) == 0
    assert (tmp_path / "views.png").stat().st_size > 5000
    assert main([*command, str(tmp_path / "logs")]) == 2


@pytest.mark.slow
def test_paper_generator_updates_every_fifth_step(tmp_path):
    overrides = TINY_GAN | {"train.steps": 10, "train.log_every": 1}
    gait_jax.run("gait_gan_casia_b", None, tmp_path, overrides)
    curves = read_json(tmp_path / "details.json")["curves"]
    assert [step for step, _ in curves["generator/loss"]] == [5, 10]
    assert len(curves["discriminator/loss"]) == len(curves["preserver/loss"]) == 10
    terms = {
        name: curves[f"generator/{name}"][0][1]
        for name in ("adversarial", "view", "pixel", "identity")
    }
    total = terms["adversarial"] + terms["view"] + 10 * terms["pixel"] + 10 * terms["identity"]
    assert curves["generator/loss"][0][1] == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("vstn_rows_casia_b_cpu", TINY),
        pytest.param("gait_gan_casia_b_cpu", TINY_GAN, marks=pytest.mark.slow),
    ],
)
def test_results_are_independent_of_device_count(name, overrides, tmp_path):
    runs = []
    for devices in (1, 2, 4):
        changes = {"train.devices": devices, "train.steps": 4, "train.log_every": 1}
        metrics = gait_jax.run(name, None, tmp_path / str(devices), overrides | changes)["metrics"]
        runs.append((metrics, read_json(tmp_path / str(devices) / "details.json")["curves"]))
    chex.assert_trees_all_close(*runs, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ctn", "nstn", "stn", "vstn", "gait_gan"])
def test_paper_sizes_step_on_a_cpu(kind, tmp_path):
    overrides = WALKERS | {"train.steps": 5, "data.walkers.test_people": 2}
    assert gait_jax.run(f"{kind}_casia_b", None, tmp_path, overrides)["steps"] == 5


@pytest.mark.slow
@pytest.mark.real_data
def test_raw_geis_score_as_in_opengait(real_data, tmp_path):
    metrics = gait_jax.run("raw_gei_casia_b", real_data("casia_b"), tmp_path)["metrics"]
    actual = [metrics[f"rank1/{probes}"] for probes in ("nm", "bg", "cl")]
    np.testing.assert_allclose(actual, [23.41, 16.20, 6.57], atol=0.1)
