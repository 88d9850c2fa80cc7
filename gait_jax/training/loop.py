"""The training loop, which all methods share."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array

from gait_jax.data.loaders import Loader
from gait_jax.errors import Interrupted, TrainingError, UserError
from gait_jax.training import hosts
from gait_jax.training.checkpoints import Checkpoints
from gait_jax.training.devices import Devices, unreplicate
from gait_jax.training.monitor import Monitor
from gait_jax.training.progress import Progress
from gait_jax.training.settings import LoopSettings
from gait_jax.training.step_queue import StepQueue
from gait_jax.training.stopping import watch_stop_signals
from gait_jax.training.updates import (
    State,
    Update,
    Variables,
    create_initial_state,
    select_due_updates,
)


def _require_finite(state: State, step: int) -> None:
    for path, leaf in jax.tree.leaves_with_path(state):
        if not np.isfinite(leaf).all():
            raise TrainingError(
                f"{jax.tree_util.keystr(path, simple=True, separator='/')} is not finite at step "
                f"{step}."
            )


@contextlib.contextmanager
def _report_checkpoint_on_error(directory: Path) -> Iterator[None]:
    """Adds to a TrainingError which checkpoint in `directory` remains, if any."""
    try:
        yield
    except TrainingError as error:
        steps = [int(path.name) for path in directory.glob("*") if path.name.isdecimal()]
        checkpoint_status = (
            f"The checkpoint of step {max(steps)} is kept." if steps else "Nothing was saved."
        )
        raise TrainingError(f"{error} {checkpoint_status}") from None


def run_training_loop(
    init: Callable[[Array], Variables],
    updates: Sequence[Update],
    loader: Loader | None,
    settings: LoopSettings,
    seed: int,
    devices: Devices,
    workdir: Path,
    validate: Callable[[Variables], Mapping[str, float]] = lambda variables: {},
) -> tuple[Variables, Progress]:
    """Trains to `settings.steps`, resuming from the latest checkpoint in `workdir` if any.

    `loader` may be None if `settings.steps` is 0. The metrics of `validate` are logged every
    `settings.validate_every` steps, and its time does not count as training.
    """
    checkpoints = Checkpoints(workdir / "checkpoints")
    key, create_state = (
        jax.random.key(seed),
        functools.partial(create_initial_state, updates=updates),
    )
    shapes = jax.eval_shape(lambda: create_state(init(key)))
    with hosts.run_primary_first():
        restored = checkpoints.restore(shapes)
    progress = restored[1] if restored else Progress()
    if len(set(hosts.gather_values(progress.step))) > 1:
        raise UserError(f"The hosts see different checkpoints in {workdir}. They must share it.")
    timer = contextlib.ExitStack()
    timer.enter_context(progress.measure_time())
    state = restored[0] if restored else jax.jit(create_state)(init(key))

    def snapshot_progress(step: int) -> Progress:
        timer.close()
        timer.enter_context(progress.measure_time())
        progress.step, progress.device = step, str(devices)
        return progress.create_snapshot()

    def save_checkpoint(state: State, progress: Progress) -> None:
        _require_finite(state, progress.step)
        checkpoints.save(state, progress)

    steps = range(progress.step + 1, settings.steps + 1)
    if not steps or loader is None:
        if not restored:
            save_checkpoint(state, snapshot_progress(0))
        return state.variables, progress
    if restored:
        progress.resumed_from.append(progress.step)

    state, seeds = devices.replicate((state, np.uint32(seed)))
    with (
        _report_checkpoint_on_error(workdir / "checkpoints"),
        watch_stop_signals(settings.steps) as get_stop_signal,
        contextlib.closing(loader.iterate_inputs(seed, steps, devices)) as inputs,
        contextlib.closing(Monitor(workdir / "logs", progress, settings)) as monitor,
        ThreadPoolExecutor(1) as writer,  # Checkpoints are written asynchronously.
    ):
        queue = StepQueue(monitor.record)
        pending_writes: list[Future[None]] = []
        for step, data in zip(steps, inputs, strict=True):
            train_step = devices.compile_step(select_due_updates(updates, step), loader.draw_batch)
            state, metrics = train_step(state, data, seeds, devices.create_step_array(step))
            queue.add_step(step, metrics)
            if settings.validate_every and step % settings.validate_every == 0:
                queue.wait_for_steps()
                monitor.fetch_metrics()
                timer.close()
                monitor.log_scalars(step, validate(unreplicate(state.variables)))
                timer.enter_context(progress.measure_time())
            stop_signal = get_stop_signal(step)
            is_last = stop_signal or step == settings.steps
            should_save = is_last or step % settings.checkpoint_every == 0
            if pending_writes and (should_save or pending_writes[0].done()):
                pending_writes.pop().result()
            if should_save:
                queue.wait_for_steps()
                monitor.fetch_metrics()
                pending_writes.append(
                    writer.submit(save_checkpoint, unreplicate(state), snapshot_progress(step))
                )
            if is_last:
                pending_writes.pop().result()
            if stop_signal:
                raise Interrupted(stop_signal, step)
    return unreplicate(state.variables), progress
