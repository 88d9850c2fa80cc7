"""Runs a sweep as a Slurm job array, through submitit."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from gait_jax.errors import UserError, require_number
from gait_jax.experiment.processes import SlurmTask
from gait_jax.experiment.sweep import SweepRun, update_sweep_file
from gait_jax.storage import create_private_directory

_log = logging.getLogger(__name__)
_DEFAULT_PARAMETERS = {
    "job_name": "gait-jax",
    "gpus_per_node": 1,
    "cpus_per_task": 8,
    "time": 240,
    "signal_delay_s": 180,
    "stderr_to_stdout": True,
}
_MAX_REQUEUES = 50  # After time limits. Preemptions are not counted.


class SlurmExecutor:
    """Submits one job per run. The jobs outlive the sweep, and the next one waits for them."""

    poll_seconds = 10.0

    def __init__(self, directory: Path, parameters: Mapping[str, Any]) -> None:
        self._directory, self._job_directory = directory, directory.absolute() / ".slurm"
        self._jobs: dict[str, tuple[SweepRun, submitit.Job]] = {}
        parameters = _DEFAULT_PARAMETERS | dict(parameters)
        require_number("--slurm time, in minutes,", parameters["time"], 1, integer=True)
        for key in ("nodes", "ntasks_per_node"):
            if parameters.get(key, 1) != 1:
                raise UserError(f"--slurm {key} must be 1: each run of a sweep is one process.")
        try:
            self._executor = submitit.SlurmExecutor(self._job_directory, _MAX_REQUEUES)
            self._executor.update_parameters(**parameters)
        except (RuntimeError, ValueError) as error:
            raise UserError(f"--slurm: {error}") from None

    @contextlib.contextmanager
    def submit_runs(self, runs: Sequence[SweepRun]) -> Iterator[None]:
        job_ids = update_sweep_file(self._directory)["jobs"]
        create_private_directory(self._job_directory)
        jobs: dict[str, submitit.Job] = {
            run.name: submitit.SlurmJob(self._job_directory, job_ids[run.name])
            for run in runs
            if run.name in job_ids
        }
        jobs = {name: job for name, job in jobs.items() if not job.done()}
        unsubmitted = [run for run in runs if run.name not in jobs]
        _log.info("Submitting %d jobs; %d are already in the queue.", len(unsubmitted), len(jobs))
        try:
            with self._executor.batch() if unsubmitted else contextlib.nullcontext():
                for run in unsubmitted:
                    jobs[run.name] = self._executor.submit(SlurmTask(run.command, run.log_path))
        except FailedJobError as error:
            raise UserError(f"Slurm rejected the jobs: {error}") from None
        job_ids |= {name: job.job_id for name, job in jobs.items()}
        update_sweep_file(self._directory, jobs=job_ids)
        self._jobs = {run.name: (run, jobs[run.name]) for run in runs}
        try:
            yield
        finally:
            if array_ids := {job.job_id.partition("_")[0] for _, job in self._jobs.values()}:
                _log.warning("The jobs continue. To stop them: scancel %s", " ".join(array_ids))

    def poll_exits(self) -> list[tuple[SweepRun, str]]:
        exited = [name for name, (_, job) in self._jobs.items() if job.done()]
        return [(run, f"Slurm job {job.job_id}") for run, job in map(self._jobs.pop, exited)]
