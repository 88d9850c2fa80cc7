"""Handlers of `sweep`, `table` and `compare`. Slow imports are deferred to the handlers."""

import re
from pathlib import Path
from typing import Any

from gait_jax import catalog
from gait_jax.cli.commands import parse_assignments, require_suffix
from gait_jax.errors import TrainingError, UserError, escape_control_characters
from gait_jax.storage import write_file


def _parse_grid(assignments: list[str]) -> dict[str, list[Any]]:
    """
    >>> _parse_grid(["train.steps=10,20", "data.size=[64,44],[128,88]"])
    {'train.steps': [10, 20], 'data.size': [[64, 44], [128, 88]]}
    """
    grid = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        values = catalog.parse_yaml(f"[{text}]", f"--grid {key}")
        if not key or not values or not isinstance(values, list):
            raise UserError(f"--grid takes KEY=V1,V2,..., not '{assignment}'.")
        if key in grid:
            raise UserError(f"--grid gives {key} more than once.")
        grid[key] = values
    return grid


def _parse_variants(variants: list[list[str]]) -> dict[str, dict[str, Any]]:
    parsed: dict[str, dict[str, Any]] = {}
    for name, *assignments in variants:
        if not re.fullmatch(r"[\w-]+", name) or name in ("base", *parsed) or not assignments:
            raise UserError(
                f"--variant takes a unique name other than base, then KEY=VALUE, not '{name}'."
            )
        parsed[name] = parse_assignments(assignments, "--variant")
    return parsed


def sweep_configs(
    config: str,
    assignments: list[str],
    grid: list[str],
    variants: list[list[str]],
    seeds: list[int],
    data: Path | None,
    out: Path | None,
    gpus: list[int] | None,
    slurm: list[str] | None,
) -> None:
    """Run a grid of settings with several seeds, and print their table. Rerun it to resume."""
    from gait_jax.experiment import processes, sweep
    from gait_jax.experiment.slurm import SlurmExecutor
    from gait_jax.reporting import runs, table_formats, tables

    directory = out or Path("runs", f"sweep_{Path(config).stem}")
    settings = parse_assignments(assignments), _parse_variants(variants), _parse_grid(grid)
    planned = sweep.plan_sweep(config, data, directory, seeds, *settings)
    environments = sweep.list_gpu_environments(gpus)
    cluster = (
        None if slurm is None else SlurmExecutor(directory, parse_assignments(slurm, "--slurm"))
    )
    with processes.lock_sweep(directory) as lock_descriptor:
        executor = cluster or sweep.LocalExecutor(environments, lock_descriptor)
        failures = sweep.run_sweep(planned, directory, executor)
    workdirs = {run.workdir for run in planned if run.name not in failures}
    if finished := [path for path in runs.find_run_directories(directory) if path in workdirs]:
        table = tables.build_table(list(map(runs.read_run, finished)))
        print(table_formats.format_markdown(table), end="")
    if failures:
        summary = f"{len(failures)} of {len(planned)} runs failed. The same command retries them."
        raise TrainingError("\n".join([summary, *failures.values()]))


def tabulate_runs(
    directories: list[Path],
    output_format: str,
    metrics: list[str],
    baseline: Path | None,
    mixed: bool,
) -> None:
    """Print means over seeds, paired differences from a baseline, and published metrics."""
    from gait_jax.reporting import runs, table_formats, tables

    finished, errors = runs.read_runs(directories)
    baseline_runs, baseline_errors = runs.read_runs([baseline] if baseline else [])
    if baseline and not baseline_runs:
        raise UserError("\n".join(baseline_errors))
    listed = {run.directory.resolve() for run in finished}
    if finished := [r for r in baseline_runs if r.directory.resolve() not in listed] + finished:
        if not mixed:
            runs.require_same_protocol(finished)
        table = tables.build_table(finished, metrics, [run.directory for run in baseline_runs])
        print(table_formats.FORMATTERS[output_format](table), end="")
    if errors or baseline_errors:
        raise UserError("\n".join(dict.fromkeys(errors + baseline_errors)))


def compare_runs(workdirs: list[Path], out: Path) -> None:
    """Plot runs together, averaged over seeds, with their differences from the first."""
    from gait_jax.reporting import pages, runs

    require_suffix(out, ".html", "--out")
    finished, errors = runs.read_runs(workdirs)
    if finished:
        write_file(out, pages.render_comparison(finished))
        print(escape_control_characters(f"Comparison: {out}"))
    if errors:
        raise UserError("\n".join(errors))
