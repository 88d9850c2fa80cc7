"""Measures step time, FLOPs and memory for one device count and batch size."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

import jax

from gait_jax.experiment.scaling.workload import Workload
from gait_jax.training import hosts
from gait_jax.training.devices import unreplicate
from gait_jax.training.updates import Update, Variables

_TRIAL_COUNT, _TRACED_CYCLES = 5, 3


def time_step(workload: Workload, cycle_count: int) -> float:
    start_time = time.perf_counter()
    workload.run(cycle_count)
    return (time.perf_counter() - start_time) / (cycle_count * len(workload.steps))


def _estimate_cycle_count(seconds: float, workload: Workload) -> int:
    """Returns about how many cycles run in `seconds`. All hosts get the same count."""
    local_count = round(seconds / (time_step(workload, 1) * len(workload.steps)))
    return max(1, *hosts.gather_values(local_count))


def _compute_memory_bytes(program: jax.stages.Compiled) -> int:
    sizes: Any = program.memory_analysis()
    unaliased_bytes = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + unaliased_bytes


def _sum_gradient_bytes(updates: Sequence[Update], variables: Variables) -> int:
    params = [variables[name]["params"] for update in updates for name in update.owns]
    return sum(leaf.nbytes for leaf in jax.tree.leaves(params))


def measure_workload(
    workload: Workload, variables: Variables, seconds: float, trace_directory: Path | None
) -> dict[str, Any]:
    """Times steps for about `seconds`. Metrics are means over a cycle, except memory, its peak."""
    start_time = time.perf_counter()
    programs = workload.compile()
    compile_seconds = time.perf_counter() - start_time
    metrics = unreplicate(workload.run(1))
    cycle_count = _estimate_cycle_count(seconds / _TRIAL_COUNT, workload)
    step_seconds = [time_step(workload, cycle_count) for _ in range(_TRIAL_COUNT)]
    if trace_directory is not None:
        with jax.profiler.trace(trace_directory):
            workload.run(_TRACED_CYCLES)
    costs: list[Any] = [program.cost_analysis() for program in programs]  # Per device.
    flops = len(workload.devices) * fmean(cost["flops"] for cost in costs)
    return {
        "step_seconds": median(step_seconds),
        "step_seconds_range": [min(step_seconds), max(step_seconds)],
        "flops_per_step": flops,
        "flops_per_second": flops / median(step_seconds),
        "memory_bytes_per_device": max(map(_compute_memory_bytes, programs)),
        "gradient_bytes": fmean(_sum_gradient_bytes(due, variables) for due in workload.updates),
        "compile_seconds": compile_seconds,
        "loss": sum(float(value) for name, value in metrics.items() if name.endswith("/loss")),
    }
