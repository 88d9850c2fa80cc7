"""Plans a grid of settings over seeds, and runs each point in a separate process."""

import contextlib
import hashlib
import itertools
import json
import logging
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from gait_jax.errors import UserError
from gait_jax.experiment.processes import start_process
from gait_jax.model import config as configs
from gait_jax.model.workdir import Workdir
from gait_jax.reporting.runs import SWEEP_FILE_NAME
from gait_jax.storage import read_json, write_json

_log = logging.getLogger(__name__)
MAX_RUNS = 1000  # Slurm's default limit on the size of a job array.
_MAX_NAME_LENGTH = 100
Overrides = Mapping[str, Any]


class SweepRun(NamedTuple):
    """One variant with one seed. `command` trains or resumes it."""

    name: str
    workdir: Path
    config: configs.Config
    data_directory: str | None
    command: list[str]

    @property
    def log_path(self) -> Path:
        return self.workdir.with_suffix(".log")

    def is_finished(self) -> bool:
        """Returns whether results.json is from the last step, with this run's data and settings."""
        if not (results_path := self.workdir / "results.json").is_file():
            return False
        (workdir := Workdir(self.workdir)).require_compatible(self.config)
        config, origin = workdir.read()
        if (config.evaluation, origin.data_folder) != (self.config.evaluation, self.data_directory):
            return False
        return read_json(results_path)["steps"] >= config.train.steps  # `evaluate` also writes it.

    def get_checkpoint_step(self) -> int:
        names = (path.name for path in self.workdir.glob("checkpoints/*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)


class Executor(Protocol):
    """Runs the commands of a sweep. `poll_exits` is called in the context of `submit_runs`."""

    poll_seconds: float

    def submit_runs(self, runs: Sequence[SweepRun]) -> contextlib.AbstractContextManager[None]: ...

    def poll_exits(self) -> list[tuple[SweepRun, str]]:
        """Returns the runs that exited since the last call, each with its exit status as text."""


def _format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def _create_directory_name(variant: str, point: Overrides) -> str:
    """Returns a portable name. A hash keeps it unique if characters are replaced or cut off."""
    values = (f"{k}={v if isinstance(v, str) else _format_value(v)}" for k, v in point.items())
    name = ",".join([variant] * (variant != "base" or not point) + list(values))
    portable = re.sub(r"[^\w.,=+-]+", "_", name, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return name if portable == name else f"{portable}-{digest}"


def _expand_variants(
    overrides: Overrides, variants: Mapping[str, Overrides], grid: Mapping[str, Sequence[Any]]
) -> dict[str, Overrides]:
    """Returns the overrides of each variant at each grid point, by directory name."""
    fixed_keys = set(overrides).union(*variants.values())
    if "seed" in fixed_keys | set(grid):
        raise UserError("A sweep sets the key seed itself. Use --seeds.")
    if shared := fixed_keys & set(grid):
        raise UserError(f"{min(shared)} is in --grid, and also in --set or --variant.")
    expanded: dict[str, Overrides] = {}
    for variant, changes in {"base": {}, **variants}.items():
        for values in itertools.product(*grid.values()):
            point = dict(zip(grid, values, strict=True))
            if (name := _create_directory_name(variant, point)) in expanded:
                raise UserError(f"--grid gives {name} more than once.")
            expanded[name] = {**overrides, **changes, **point}
    return expanded


def plan_sweep(
    config: str,
    data: Path | None,
    output_directory: Path,
    seeds: Sequence[int],
    overrides: Overrides,
    variants: Mapping[str, Overrides],
    grid: Mapping[str, Sequence[Any]],
) -> list[SweepRun]:
    """Validates every run's config and workdir, and writes nothing.

    The runs are ordered by seed, so that every row of the table has a result early.
    """
    if (count := len(seeds) * (len(variants) + 1) * math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"The sweep has {count:,} runs, but the limit is {MAX_RUNS:,}.")
    if data and not data.exists():
        raise UserError(f"The data directory {data} does not exist.")
    data_directory = str(data.resolve()) if data else None
    runs, expanded = [], _expand_variants(overrides, variants, grid)
    for seed, (variant, values) in itertools.product(seeds, expanded.items()):
        name, values = f"{variant}/seed{seed}", {**values, "seed": seed}
        settings, workdir = configs.load_config(config, values), Workdir(output_directory / name)
        try:
            workdir.require_compatible(settings)
        except UserError as error:
            raise UserError(str(error).replace("--workdir", "--out")) from None
        # One process per run, since JAX retains every compiled program.
        command = [sys.executable, "-m", "gait_jax.main", "run", f"--config={config}"]
        command += [f"--workdir={workdir.path}", *([f"--data={data}"] if data else [])]
        command += [f"--set={key}={_format_value(value)}" for key, value in values.items()]
        runs.append(SweepRun(name, workdir.path, settings, data_directory, command))
    return runs


def list_gpu_environments(gpus: Sequence[int] | None) -> list[dict[str, str]]:
    """Returns the variables of each concurrent run. `gpus` are indices into the visible GPUs."""
    if gpus is None:
        return [{}]
    names = list(map(str, gpus))
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        devices = visible.replace(",", " ").split()
        if max(gpus) >= len(devices):
            raise UserError(f"--gpus has index {max(gpus)}, but CUDA_VISIBLE_DEVICES={visible}.")
        names = [devices[index] for index in gpus]
    return [{"CUDA_VISIBLE_DEVICES": name} for name in names]


class LocalExecutor:
    """Runs one process at a time in each of `environments`.

    The processes inherit `lock_descriptor`. If they outlive a killed sweep, the next one waits
    for them instead of starting the same runs on the same GPUs.
    """

    poll_seconds = 0.1

    def __init__(self, environments: Sequence[dict[str, str]], lock_descriptor: int) -> None:
        self._environments, self._lock_descriptor = environments, lock_descriptor
        self._queued: list[SweepRun] = []
        self._running: dict[int, tuple[SweepRun, subprocess.Popen]] = {}

    @contextlib.contextmanager
    def submit_runs(self, runs: Sequence[SweepRun]) -> Iterator[None]:
        self._queued = list(runs)
        try:
            yield
        finally:  # SIGTERM makes a run save a checkpoint.
            for _, process in self._running.values():
                process.terminate()
            for _, process in self._running.values():
                process.wait()

    def poll_exits(self) -> list[tuple[SweepRun, str]]:
        for index, variables in enumerate(self._environments):
            if index not in self._running and self._queued:
                run = self._queued.pop(0)
                options = {"env": os.environ | variables, "pass_fds": [self._lock_descriptor]}
                self._running[index] = run, start_process(run.command, run.log_path, **options)
                gpu = "".join(f" on GPU {name}" for name in variables.values())
                _log.info("%s: started%s", run.name, gpu)
        exited = [i for i, (_, process) in self._running.items() if process.poll() is not None]
        return [(run, f"exit status {p.returncode}") for run, p in map(self._running.pop, exited)]


def update_sweep_file(directory: Path, **values: Any) -> dict[str, Any]:
    """Merges `values` into the sweep's file, and returns its contents."""
    path = directory / SWEEP_FILE_NAME
    stored = read_json(path) if path.is_file() else {"variants": [], "jobs": {}}
    return write_json(path, stored | values)


def _describe_failure(run: SweepRun, status: str) -> str:
    text = run.log_path.read_text(errors="replace").strip() if run.log_path.is_file() else ""
    last_line = "".join(f" It ends with: {line}" for line in text.splitlines()[-1:])
    return f"{run.name} failed ({status}). Its log is {run.log_path}.{last_line}"


def run_sweep(runs: Sequence[SweepRun], directory: Path, executor: Executor) -> dict[str, str]:
    """Runs the unfinished `runs`. Returns a message for each failed run, by name."""
    variants = [*update_sweep_file(directory)["variants"], *(r.workdir.parent.name for r in runs)]
    update_sweep_file(directory, variants=list(dict.fromkeys(variants)))
    pending, failures = {run.name: run for run in runs if not run.is_finished()}, {}
    steps = {name: run.get_checkpoint_step() for name, run in pending.items()}
    _log.info("%d of %d runs are finished in %s.", len(runs) - len(pending), len(runs), directory)
    with executor.submit_runs(list(pending.values())):
        while pending:
            for run, status in executor.poll_exits():
                del pending[run.name]
                if not run.is_finished():
                    failures[run.name] = _describe_failure(run, status)
                outcome = f"failed ({status})" if run.name in failures else "finished"
                _log.info("[%d/%d] %s: %s", len(runs) - len(pending), len(runs), run.name, outcome)
            for name, run in pending.items():
                if (step := run.get_checkpoint_step()) > steps[name]:
                    steps[name] = step
                    _log.info("%s: step %d of %d", name, step, run.config.train.steps)
            time.sleep(executor.poll_seconds if pending else 0)
    return failures
