"""The processes of a sweep. A Slurm job imports this module, so it does not import JAX."""

import contextlib
import fcntl
import logging
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from submitit.helpers import DelayedSubmission

from gait_jax.storage import create_private_directory

_log = logging.getLogger(__name__)
_PREEMPTION_TIMEOUT_SECONDS = 600


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def start_process(command: Sequence[str], log_path: Path, **options: Any) -> subprocess.Popen:
    """Starts `command`, with its output appended to `log_path`."""
    create_private_directory(log_path.parent)
    with open(log_path, "ab", opener=_open_private) as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
        )


@contextlib.contextmanager
def lock_sweep(directory: Path) -> Iterator[int]:
    """Yields the lock's file descriptor. A process that inherits it holds the lock too."""
    create_private_directory(directory)
    with open(directory / ".sweep.lock", "ab", opener=_open_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _log.warning("Waiting for the processes of another sweep in %s to exit.", directory)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _ignore_requeue_signal() -> None:
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


class SlurmTask:
    """The callable of one job. submitit calls `checkpoint` on SIGUSR2, and then requeues it."""

    def __init__(self, command: Sequence[str], log_path: Path) -> None:
        self._command, self._log_path = command, log_path

    def __call__(self) -> None:
        process = start_process(self._command, self._log_path, preexec_fn=_ignore_requeue_signal)
        self._process_id = process.pid
        if process.wait() in (128 + signal.SIGTERM, -signal.SIGTERM):
            # Slurm is preempting or cancelling the job. Returning would record it as done.
            time.sleep(_PREEMPTION_TIMEOUT_SECONDS)
        if process.returncode:
            raise RuntimeError(f"The run exited with {process.returncode}. See {self._log_path}.")

    def checkpoint(self) -> DelayedSubmission:
        """Waits for the run to save. This interrupts `Popen.wait`, which is not reentrant."""
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._process_id, signal.SIGTERM)
            os.waitpid(self._process_id, 0)
        return DelayedSubmission(SlurmTask(self._command, self._log_path))
