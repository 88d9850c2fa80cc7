"""The cases that `benchmarks.speed` times. Their sizes come from the shipped configs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gait_jax.model import config as configs


@dataclass(frozen=True)
class Case:
    """A config's training step, or its embedding of `row_count` inputs."""

    config_name: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    row_count: int | None = None

    @property
    def config(self) -> configs.Config:
        return configs.load_config(self.config_name, self.overrides)


def _create_layers(*shapes: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(("width", "size", "stride", "pool"), shape, strict=False)) for shape in shapes]


def _create_trunk(*shapes: tuple[int, ...]) -> dict[str, Any]:
    *convs, primary = _create_layers(*shapes)
    return {"convs": convs, "primary": {"stride": 1} | primary}


_PAPER_CONFIGS = {
    "stn": "stn_casia_b",
    "vstn": "vstn_casia_b",
    "gait_gan": "gait_gan_casia_b",
    "strips": "strips_casia_b",
    "dda": "dda_market1501",
    "dgnet": "dgnet_market1501",
    "dcapnet": "dcapnet_cuhk03",
}

_UNTUNED_STN = {
    "data.size": [80, 56],
    "train": {"people": 5, "walks": 6},
    "method": {"capsules": 10, "capsule_size": 24, "features": 100},
    "method.identity": _create_trunk((24, 7, 2), (88, 5), (72, 3, 2)),
}
# Sizes for which neither implementation was tuned, as overrides of a shipped config.
_UNTUNED_CONFIGS = {
    "stn": ("stn_casia_b_cpu", _UNTUNED_STN),
    "vstn": (
        "vstn_casia_b_cpu",
        _UNTUNED_STN | {"method.view": _create_trunk((12, 5, 2), (40, 3, 2), (56, 3))},
    ),
    "gait_gan": (
        "gait_gan_casia_b",
        {
            "data.size": [80, 48],
            "train": {"people": 6, "walks": 3},
            "method": {"width": 20, "critic_width": 12, "features": 200},
            "method.encoder": _create_layers((20, 4, 2), (44, 4, 2), (88, 4, 2), (120, 4, 2)),
        },
    ),
    "strips": (
        "strips_gei_casia_b_cpu",
        {
            "data.size": [72, 52],
            "train": {"people": 7, "walks": 6},
            "method.features": 40,
            "method.template_layers": _create_layers((20, 5, 1, True), (44, 3)),
            "method.joint_layers": _create_layers((44, 3), (72, 3, 1, True), (104, 3)),
        },
    ),
    "dda": (
        "dda_market1501_cpu",
        {
            "data.size": [160, 48],
            "train": {"people": 6, "images": 3},
            "method.backbone": {"strides": [1, 2, 2, 1], "frozen": 0, "features": 200},
            "method.backbone.stripes": 2,
        },
    ),
    "dgnet": (
        "dgnet_market1501_cpu",
        {
            "data.size": [192, 80],
            "train.people": 6,
            "method": {"width": 6, "generate_every": 2},
            "method.teacher.method.backbone": {"stripes": 3, "features": 100},
        },
    ),
    "dcapnet": (
        "dcapnet_cuhk03_cpu",
        {
            "data.size": [112, 56],
            "train": {"people": 5, "images": 6},
            "method": {"width": 44, "capsule_types": 5, "capsule_size": 48, "passes": 2},
        },
    ),
}
_ROW_COUNT, _UNTUNED_ROW_COUNT = 64, 38

# At these paper sizes, a full batch takes well over six seconds on two CPU cores.
_CPU_IDENTITY_COUNTS = {"strips": 3, "dgnet": 4}
_CPU_ROW_COUNTS = {"strips": 16, "dda": 32}


def _list_baseline_cases(on_cpu: bool) -> dict[str, Case]:
    """Returns the published networks, with the published batch on a GPU."""
    gaitset_batch = {"train": {"people": 4, "walks": 4}} if on_cpu else {}
    gaitbase_batch = {"train": {"people": 2, "walks": 2, "frames": 15}} if on_cpu else {}
    return {
        "gaitset/paper/step": Case("gaitset_casia_b", gaitset_batch),
        "gaitbase/paper/step": Case("gaitbase_casia_b", gaitbase_batch),
        "gaitbase/paper/embed": Case("gaitbase_casia_b", {}, 2 if on_cpu else 16),
        "osnet/paper/embed": Case("osnet_x1_0_market1501", {}, 32 if on_cpu else _ROW_COUNT),
    }


def list_cases(on_cpu: bool = True) -> dict[str, Case]:
    """Returns all cases, keyed by `<method>/<size>/<step|embed>`."""
    cases_by_name = {}
    for method, paper_config in _PAPER_CONFIGS.items():
        identity_count = _CPU_IDENTITY_COUNTS.get(method) if on_cpu else None
        row_count = _CPU_ROW_COUNTS.get(method, _ROW_COUNT) if on_cpu else _ROW_COUNT
        sizes = {
            "cpu": (f"{paper_config}_cpu", {}, _ROW_COUNT),
            "paper": (
                paper_config,
                {"train.people": identity_count} if identity_count else {},
                row_count,
            ),
            "untuned": (*_UNTUNED_CONFIGS[method], _UNTUNED_ROW_COUNT),
        }
        for size, (name, overrides, row_count) in sizes.items():
            cases_by_name[f"{method}/{size}/step"] = Case(name, overrides)
            cases_by_name[f"{method}/{size}/embed"] = Case(name, overrides, row_count)
    return cases_by_name | _list_baseline_cases(on_cpu) | {"cddm/paper/step": Case("cddm_viper")}
