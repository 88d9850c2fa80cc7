"""Records training metrics for the progress bar, TensorBoard and the report's curves."""

import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tqdm import tqdm

from gait_jax.errors import TrainingError, UserError
from gait_jax.storage import create_private_directory
from gait_jax.training import hosts
from gait_jax.training.checkpoints import DISK_FULL_HINT
from gait_jax.training.devices import unreplicate
from gait_jax.training.progress import Progress
from gait_jax.training.settings import LoopSettings
from gait_jax.training.updates import Metrics

# A `spread` metric is the distance of a batch's unit features from their mean. It is checked but
# not logged. Below this value, the features differ by little more than rounding error.
_MIN_SPREAD = 1e-5
_DIVERGENCE_HINT = "Try a lower learning rate, in a new workdir."


class Monitor:
    """Records each step's metrics, and stops a run that has diverged or collapsed.

    Metrics stay on the devices until a log step or a call of `fetch_metrics`.
    """

    def __init__(self, log_directory: Path, progress: Progress, settings: LoopSettings) -> None:
        self._progress, self._settings, self._event_writer = progress, settings, None
        self._pending_metrics: list[tuple[int, Metrics]] = []
        if hosts.is_primary_host():
            create_private_directory(log_directory)
            # On a full disk, SummaryWriter's thread exits and its caller blocks indefinitely.
            log_path = log_directory.absolute() / f"events.out.tfevents.{time.time():.6f}"
            log_path.touch(0o600)
            self._event_writer = RecordWriter(str(log_path))
            self._write_event(0, file_version="brain.Event:2")
            # Makes TensorBoard discard events that a killed run logged after its last checkpoint.
            self._write_event(progress.step + 1, session_log=SessionLog(status=SessionLog.START))
        self._progress_bar = tqdm(
            desc="Training",
            total=settings.steps,
            initial=progress.step,
            unit="step",
            mininterval=1,
            disable=not hosts.is_primary_host(),
        )

    def _write_event(self, step: int, **event_fields: Any) -> None:
        if self._event_writer is None:
            return
        try:
            self._event_writer.write(
                Event(wall_time=time.time(), step=step, **event_fields).SerializeToString()
            )
            self._event_writer.flush()
        except OSError as error:
            with contextlib.suppress(OSError):
                self._event_writer.close()
            raise UserError(
                f"Could not write the log ({error.strerror}). {DISK_FULL_HINT}"
            ) from None

    def record(self, step: int, metrics: Metrics) -> None:
        self._pending_metrics.append((step, metrics))
        if step % self._settings.log_every == 0 or step == self._settings.steps:
            self.fetch_metrics()
            self._log_metrics(step)
        self._progress_bar.update()

    def fetch_metrics(self) -> None:
        """Copies the pending metrics to the host.

        Raises:
            TrainingError: If a metric is not finite, or the features have collapsed.
        """
        host_metrics = unreplicate([metrics for _, metrics in self._pending_metrics])
        for (step, _), metrics in zip(self._pending_metrics, host_metrics, strict=True):
            for name, value in metrics.items():
                if not math.isfinite(value):
                    raise TrainingError(f"{name} is {value} at step {step}. {_DIVERGENCE_HINT}")
                if not name.endswith("/spread"):
                    self._progress.unlogged.setdefault(name, []).append(float(value))
                elif value < _MIN_SPREAD:
                    raise TrainingError(
                        f"The features collapsed to a point at step {step}. {_DIVERGENCE_HINT}"
                    )
        self._pending_metrics.clear()

    def log_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            self._progress.curves.setdefault(name, []).append([step, value])
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._write_event(step, summary=Summary(value=values))

    def _log_metrics(self, step: int) -> None:
        means = {name: fmean(values) for name, values in self._progress.unlogged.items()}
        self._progress.unlogged.clear()
        self.log_scalars(step, means)
        losses = {name: mean for name, mean in means.items() if name.endswith("/loss")}
        self._progress_bar.set_postfix(losses, refresh=False)

    def close(self) -> None:
        self._progress_bar.close()
        if self._event_writer is not None:
            self._event_writer.close()
