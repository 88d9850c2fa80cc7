"""Strong scaling, weak scaling and a sweep over batch sizes, for one config."""

import functools
import json
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gait_jax
from gait_jax.errors import UserError, require_number
from gait_jax.experiment.scaling.measurement import measure_workload
from gait_jax.experiment.scaling.projection import Cluster, project_weak_scaling
from gait_jax.experiment.scaling.workload import (
    Workload,
    build_without_data,
    create_noise_batch,
    create_random_state,
    get_last_cycle,
)
from gait_jax.model import config as configs
from gait_jax.reporting.scaling import render_scaling_report
from gait_jax.storage import (
    create_private_directory,
    restrict_to_owner,
    serialize_json,
    write_file,
    write_json,
)
from gait_jax.training import hosts
from gait_jax.training.devices import Devices

_log = logging.getLogger(__name__)
Point = dict[str, Any]


def _parse_counts(name: str, values: Any) -> list[int] | None:
    if values is None:
        return None
    is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)
    if not is_list or not (counts := list(values)):
        raise UserError(f"{name} is {values!r}, but must be a list of integers, such as [1, 2].")
    for index, count in enumerate(counts):
        require_number(f"{name}[{index}]", count, 1, integer=True)
    return list(map(int, counts))


def _list_default_device_counts(config: configs.Config) -> list[int]:
    counts = (jax.process_count() * 2**power for power in range(jax.device_count().bit_length()))
    maximum = min(config.train.devices or jax.device_count(), jax.device_count())
    return [n for n in counts if n <= maximum and config.train.batch_size % n == 0]


def _select_batch_sizes(
    config: configs.Config, device_count: int, requested: Sequence[int] | None
) -> list[int]:
    """Returns the `requested` batch sizes, or the valid ones of 0.5, 1 and 2 times the config's."""
    default_size, per_identity = config.train.batch_size, config.train.examples_per_identity

    def is_valid(size: int) -> bool:
        return size >= 2 * per_identity and size % per_identity == size % device_count == 0

    for size in requested or ():
        if not is_valid(size):
            stride = per_identity * device_count
            candidates = range(max(size - stride, 0), size + 2 * stride + 1)
            nearest = sorted(filter(is_valid, candidates), key=lambda n: abs(n - size))[:2]
            raise UserError(
                f"--batches: {size} must contain at least 2 identities with {per_identity} "
                f"examples each, and be divisible by {device_count} devices. "
                f"Use {' or '.join(map(str, sorted(nearest)))}."
            )
    sizes = requested or (default_size // 2, default_size, 2 * default_size)
    return sorted(set(filter(is_valid, sizes)))


def _add_efficiency(points: Sequence[Point]) -> list[Point]:
    """Adds each point's throughput per device, relative to the first point that fits in memory."""
    throughputs = [p["examples_per_second"] / p["devices"] if p["fits"] else None for p in points]
    baseline = next(filter(None, throughputs), None)
    return [
        point | {"efficiency": throughput / baseline} if throughput else point
        for point, throughput in zip(points, throughputs, strict=True)
    ]


def scale(
    config: str | os.PathLike[str],
    devices: Sequence[int] | None = None,
    batches: Sequence[int] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    seconds: float = 2.0,
    trace: bool = False,
) -> dict[str, Any]:
    """Times a config's training step, writes scaling.json and scaling.html, and returns the JSON.

    Args:
        devices: The default is every power of two, up to `train.devices`, that divides the batch.
        batches: The batch sizes of the sweep, which runs on the minimum device count.
        out: The default is `runs/scale_<config>`.
        seconds: The measurement duration of each point.
        trace: Also saves a profile at the maximum device count, in `out`/trace.
    """
    settings, name = configs.load_config(os.fspath(config), overrides), Path(config).stem
    train, output_directory = settings.train, Path(out or f"runs/scale_{name}").expanduser()
    if settings.create_input_spec().is_fitted or not train.steps:
        raise UserError(f"{name} trains no network. Choose a config that does, such as demo.")
    devices, batches = _parse_counts("devices", devices), _parse_counts("batches", batches)
    require_number("--seconds", seconds, 0, 3600)
    if not isinstance(trace, bool | np.bool_):
        raise UserError(f"trace is {trace!r}, but must be True or False.")
    Devices(None, train.deterministic)  # XLA's flags must be set before devices are counted.
    counts = sorted(set(devices or _list_default_device_counts(settings) or [jax.process_count()]))
    groups = {n: Devices(n, batch=train, option="--devices ").connect_hosts() for n in counts}
    sweep_sizes = _select_batch_sizes(settings, counts[0], batches)
    create_private_directory(output_directory / "trace" if trace else output_directory)
    method = build_without_data(settings)
    state = create_random_state(method, settings.seed)
    steps = get_last_cycle(train.steps, method.updates)

    @functools.cache
    def measure_point(device_count: int, batch_size: int) -> Point:
        _log.info("Timing a batch of %d on %s.", batch_size, groups[device_count])
        is_traced = trace and (device_count, batch_size) == (counts[-1], base_size)
        trace_directory = output_directory / "trace" if is_traced else None
        coordinates = {"devices": device_count, "batch": batch_size}
        try:
            batch = create_noise_batch(settings, batch_size)
            workload = Workload(method.updates, state, batch, groups[device_count], steps)
            metrics = measure_workload(workload, state.variables, seconds, trace_directory)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            return coordinates | {"fits": False}
        throughput = batch_size / metrics["step_seconds"]
        return coordinates | {"fits": True, "examples_per_second": throughput} | metrics

    base_size, device = train.batch_size, groups[counts[0]].all[0]
    is_simulated = device.platform == "cpu" and counts[-1] > 1
    strong = _add_efficiency([measure_point(n, base_size) for n in counts])
    per_device = base_size // counts[0]
    # A batch must contain all examples of each of its identities.
    if any(per_device * n % train.examples_per_identity for n in counts):
        per_device = math.lcm(per_device, train.examples_per_identity)
    weak = _add_efficiency([measure_point(n, per_device * n) for n in counts])
    sweep = _add_efficiency([measure_point(counts[0], batch) for batch in sweep_sizes])
    results = {
        "config": name,
        "overrides": json.loads(json.dumps(dict(overrides or {}), default=str)),
        "device": device.device_kind,
        "hosts": jax.process_count(),
        "simulated": is_simulated,
        "label": (
            "Simulated CPU devices share the same cores. This is a check of correctness, not of "
            "speed-up: every row of strong scaling should have the same loss."
            if is_simulated
            else f"Measured on {groups[counts[-1]]}."
        ),
        "strong": strong,
        "weak": weak,
        "batches": sweep,
        "projection": project_weak_scaling(weak[0], Cluster()) if weak[0]["fits"] else None,
        "versions": {"gait_jax": gait_jax.__version__, "jax": jax.__version__},
    }
    hosts.wait_for_hosts()  # Every host writes a trace.
    if hosts.is_primary_host():
        if trace:
            restrict_to_owner(output_directory / "trace")
        write_json(output_directory / "scaling.json", results)
        write_file(output_directory / "scaling.html", render_scaling_report(results))
        _log.info("Results and plots: %s and scaling.html", output_directory / "scaling.json")
    return json.loads(serialize_json(results))
