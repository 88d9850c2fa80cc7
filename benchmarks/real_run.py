"""The throughput of a full training run relative to its step alone, excluding compilation.

python -m benchmarks.real_run [--out results/benchmarks/real_run.json]

The real run trains on synthetic walkers, logs, and writes its checkpoints. It is compared with
two steps in a tight loop, each timed before and after it: `bare` is the run's own compiled step,
which samples and augments its batch, and `ready_batch` is given one. The config is the shipped one
with the shortest step, where the loop's overhead is largest.
"""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import jax

from benchmarks.recording import run_benchmark
from gait_jax.data import loading
from gait_jax.data.inputs.gei import GeiLoader
from gait_jax.experiment.scaling.measurement import time_step
from gait_jax.experiment.scaling.workload import Workload, create_noise_batch, get_last_cycle
from gait_jax.model import config as configs
from gait_jax.training import loop
from gait_jax.training.devices import Devices, unreplicate
from gait_jax.training.heap import configure_allocator
from gait_jax.training.updates import create_initial_state

_CONFIG, _STEPS, _WARMUP_STEPS, _BARE_STEPS = "stn_casia_b_cpu", 1000, 20, 150
_DATA = {"name": "walkers", "walkers": {"train_people": 12, "test_people": 2, "frames": 50}}


class TimedLoader(GeiLoader):
    """Records the time at which the warmup steps, and thus compilation, are over."""

    def iterate_inputs(self, *arguments: Any) -> Iterator[Any]:
        inputs = super().iterate_inputs(*arguments)
        yield from itertools.islice(inputs, _WARMUP_STEPS)
        self.warmup_end_time = time.perf_counter()
        yield from inputs


def measure_real_run() -> dict[str, float]:
    configure_allocator()
    config = configs.load_config(_CONFIG, {"data": _DATA, "train.steps": _STEPS})
    train, devices = config.train, Devices(1)
    _, dataset, (protocol,), _ = loading.load_dataset(config.data)
    method = config.build(_DATA["walkers"]["train_people"], dataset.view_names)
    loader = TimedLoader(dataset, protocol, train, config.data.size, train.resident_gib * 2**30)
    init = jax.jit(method.init)
    state = create_initial_state(init(jax.random.key(0)), method.updates)
    data = unreplicate(next(loader.iterate_inputs(config.seed, range(1), devices)))
    steps = get_last_cycle(_STEPS, method.updates)
    workloads = {
        "bare": Workload(method.updates, state, data, devices, steps, loader.draw_batch),
        "ready_batch": Workload(
            method.updates, state, create_noise_batch(config, train.batch_size), devices, steps
        ),
    }
    for workload in workloads.values():
        workload.run(_WARMUP_STEPS)

    seconds_before = {
        name: time_step(workload, _BARE_STEPS) for name, workload in workloads.items()
    }
    with tempfile.TemporaryDirectory() as workdir:
        loop.run_training_loop(
            init, method.updates, loader, train, config.seed, devices, Path(workdir)
        )
        real_seconds = (time.perf_counter() - loader.warmup_end_time) / (_STEPS - _WARMUP_STEPS)
    metrics = {"real/step_seconds": real_seconds}
    for name, workload in workloads.items():
        seconds_after = time_step(workload, _BARE_STEPS)
        metrics |= {
            f"{name}/step_seconds_before": seconds_before[name],
            f"{name}/step_seconds_after": seconds_after,
            f"{name}/real_share": fmean([seconds_before[name], seconds_after]) / real_seconds,
        }
    return metrics


if __name__ == "__main__":
    run_benchmark(measure_real_run, __doc__, ["jax"])
