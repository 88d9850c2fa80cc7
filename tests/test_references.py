"""Checks that each reference implementation computes the same results as gait_jax."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

torch = pytest.importorskip("torch")

from benchmarks import ours  # noqa: E402
from benchmarks.cases import Case, list_cases  # noqa: E402
from benchmarks.references import cddm, running, weights  # noqa: E402
from benchmarks.speed import require_agreement  # noqa: E402
from benchmarks.workload import Workload  # noqa: E402
from gait_jax.data.sampling import derive_step_keys  # noqa: E402
from gait_jax.training.devices import unreplicate  # noqa: E402

pytestmark = pytest.mark.slow

# Adam's first step is the gradient's sign. This one's is the gradient, so the test sees its size.
SGD = {"kind": "sgd", "rate": 0.01, "weight_decay": 0.1, "schedule": "constant"}
SEQUENCES = {"train": {"people": 2, "walks": 4}, "method.optimizer": SGD}
CLIPS = SEQUENCES | {"data.size": [16, 12], "data.clips": 3}
HALVING = [{"width": 8, "size": 4, "stride": 2}] * 2
IMAGES = {"train": {"people": 4, "images": 2}, "method.optimizer": SGD}
GAN = {
    "data.size": [32, 16],
    "train": {"people": 2, "walks": 4},
    "method": {"width": 4, "critic_width": 4, "features": 8},
    "method.generator_optimizer": SGD,
    "method.critic_optimizer": SGD,
}
FRAMES = {"data.size": [16, 12], "train": {"people": 2, "walks": 4, "frames": 3}}
TINY = {
    "gaitset": Case(
        "gaitset_casia_b",
        FRAMES | {"method": {"widths": [8, 8, 16], "pyramid": [4, 1], "features": 8}},
    ),
    # With 4 channels, PyTorch 2.16's strided 1×1 convolution corrupts the heap on a CPU.
    "gaitbase": Case(
        "gaitbase_casia_b",
        FRAMES | {"method": {"widths": [16, 16, 16, 24], "parts": 2, "features": 8}},
    ),
    "stn": Case("stn_casia_b_cpu", SEQUENCES | {"data.size": [40, 32]}),
    "vstn": Case("vstn_casia_b_cpu", SEQUENCES | {"data.size": [72, 48]}),
    "strips_gei": Case(
        "strips_gei_casia_b_cpu",
        SEQUENCES
        | {"data.size": [18, 12], "method.loss": "contrastive"}
        | {"method.template_layers": [{"width": 8, "size": 3, "pool": True}]},
    ),
    "strips_early": Case(
        "strips_casia_b_cpu", CLIPS | {"method": {"fusion": "early", "clip_layers": HALVING}}
    ),
    "strips_late": Case(
        "strips_casia_b_cpu",
        CLIPS | {"method": {"fusion": "late", "loss": "triplet", "softmax_weight": 0.1}},
    ),
    "strips_clip_sets": Case(
        "strips_casia_b",
        SEQUENCES
        | {"data.size": [16, 12], "data.clips": 4, "train.clips": 2}
        | {"method": {"clip_layers": HALVING, "clips_per_set": 2}},
    ),
    "gait_gan_paper": Case(
        "gait_gan_casia_b", GAN | {"method.encoder": [{"width": 8, "size": 4, "stride": 2}]}
    ),
    "gait_gan_metric": Case("gait_gan_casia_b_cpu", GAN),
    "dda": Case(
        "dda_market1501_cpu",
        IMAGES | {"data.size": [32, 16], "method.backbone.stripes": 2},
    ),
    "dda_bottleneck": Case(
        "dda_market1501",
        IMAGES | {"data.size": [16, 16], "method": {"dropout": 0, "backbone": {"strides": [1]}}},
    ),
    "dgnet": Case(
        "dgnet_market1501_cpu",
        {
            "data.size": [32, 32],
            "train.people": 4,
            "method": {"erase": 0, "width": 2, "optimizer": SGD, "gan_optimizer": SGD},
            "method.teacher.method.backbone": {"strides": [1, 2], "attention": "none"},
        },
    ),
    "dcapnet": Case("dcapnet_cuhk03_cpu", IMAGES | {"data.size": [48, 40], "method.width": 8}),
    "dcapnet_routed": Case(
        "dcapnet_cuhk03",
        IMAGES | {"data.size": [48, 40], "method": {"width": 8, "capsule_types": 2, "passes": 3}},
    ),
}
EMBEDDINGS = TINY | {"osnet": Case("osnet_x0_25_market1501", {"data.size": [32, 16]})}


def copy_parameters(reference):
    return {
        name: parameter.detach().cpu().numpy().copy()
        for name, parameter in reference.named_parameters()
    }


def sample_jax_branch(step):
    generated_key = jax.random.split(derive_step_keys(0, step)[1])[1]
    return bool(jax.random.bernoulli(jax.random.split(generated_key)[0]))


@pytest.mark.parametrize("name", TINY)
def test_step_matches_jax_losses_and_weights(name):
    workload = Workload.from_case(TINY[name])
    jax_run, reference_run = ours.Training(workload), running.Training(workload)
    reference_run.reference.trains_structure_encoder = lambda: sample_jax_branch(workload.cycle[0])
    before = copy_parameters(reference_run.reference)

    jax_losses, losses = jax_run.start(), reference_run.start()
    assert {key for key in jax_losses if key.endswith("/loss")} <= set(losses)
    require_agreement(jax_losses, losses, 1e-3)

    trained = flatten_dict(unreplicate(jax_run.state.variables))
    in_order = {path: np.asarray(trained[path]) for path in workload.shapes}
    expected = copy_parameters(running.build_reference(workload.case.config, in_order))
    for key, after in copy_parameters(reference_run.reference).items():
        change = np.linalg.norm(expected[key] - before[key])
        assert np.linalg.norm(after - expected[key]) <= 0.02 * change + 1e-6, key


@pytest.mark.parametrize("name", EMBEDDINGS)
def test_embedding_matches_jax_features(name):
    workload = Workload.from_case(replace(EMBEDDINGS[name], row_count=12))
    jax_run, reference_run = (
        implementation.build_runner(workload).start()["features"]
        for implementation in (ours, running)
    )
    np.testing.assert_allclose(
        reference_run, jax_run, atol=1e-3 * jax_run.std(axis=0).mean() + 1e-6
    )


@pytest.mark.parametrize("name", ["gaitbase", "dgnet"])
@pytest.mark.parametrize("row_count", [None, 2])
def test_cpu_keeps_the_faster_precision(name, row_count, monkeypatch):
    workload = Workload.from_case(replace(TINY[name], row_count=row_count))
    monkeypatch.setattr(running, "has_native_cpu_bfloat16", lambda: True)
    seconds = iter([2.0, 1.0])  # Of float32, then of autocast.
    monkeypatch.setattr(running.timeit, "repeat", lambda *args, **kwargs: [next(seconds)])
    runner, dtypes = running.build_runner(workload), set()

    def record_dtype(layer, inputs, output):
        if isinstance(layer, torch.nn.Conv2d):
            dtypes.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record_dtype):
        runner.start()
        assert dtypes == {torch.float32}
        runner.run(1)
        assert dtypes == {torch.float32, torch.bfloat16}


def test_cddm_rounds_match_jax_losses():
    workload = Workload.from_case(Case("cddm_viper", {"method.atoms": 20}))
    jax_run, reference_run = (
        ours.Training(workload),
        cddm.Cddm(workload.case.config.method, workload.create_pairs()),
    )
    for _ in range(3):
        require_agreement(jax_run.start(), reference_run.run_round(), 1e-3)


@pytest.mark.parametrize("name", [name for name in list_cases() if name.endswith("/embed")])
def test_jax_weights_fit_reference_at_every_size(name):
    workload = Workload.from_case(list_cases()[name])
    config = workload.case.config
    with torch.device("meta"):
        reference = running.REFERENCES[config.method.name](config)
    weights.load_weights(
        reference, {path: np.empty(item, np.float32) for path, item in workload.shapes.items()}
    )
    parameter_count = sum(
        np.prod(shape) for path, shape in workload.shapes.items() if path[1] == "params"
    )
    assert sum(item.numel() for item in reference.parameters()) == parameter_count


def test_mismatched_weights_raise_error():
    with pytest.raises(ValueError, match="has no tensor for"):
        running.build_reference(
            TINY["stn"].config, Workload.from_case(TINY["vstn"]).create_weights()
        )


def test_differing_results_raise_error():
    for wrong in (1.01, np.nan):
        with pytest.raises(AssertionError, match="loss differs"):
            require_agreement({"loss": 1.0}, {"loss": wrong}, 1e-3)
