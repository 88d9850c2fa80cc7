"""Saves and restores checkpoints, which hold the unreplicated state and the run's progress."""

import contextlib
import json
import logging
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from gait_jax.errors import UserError
from gait_jax.storage import TEMPORARY_PREFIX, atomic_write
from gait_jax.training import hosts
from gait_jax.training.progress import Progress
from gait_jax.training.updates import State, Variables

_log = logging.getLogger(__name__)
_MAX_CHECKPOINTS = 2
DISK_FULL_HINT = "Earlier checkpoints are kept. Free disk space, and rerun the command to resume."


@contextlib.contextmanager
def _suppress_transfer_tracebacks() -> Iterator[None]:
    """Suppresses orbax's tracebacks on a failed read or write, which the caller reports.

    When one array fails, orbax closes its event loop, and each pending transfer prints a traceback.
    Those arrive later, from threads that cannot be joined, so the filters stay after an exception.
    """
    previous_hook, absl_logger = sys.unraisablehook, logging.getLogger("absl")

    def handle_unraisable(event: Any) -> None:
        if str(event.exc_value) != "Event loop is closed":
            previous_hook(event)

    def should_log(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "orbax" in record.pathname)

    sys.unraisablehook = handle_unraisable
    absl_logger.addFilter(should_log)
    yield
    absl_logger.removeFilter(should_log)
    sys.unraisablehook = previous_hook


@contextlib.contextmanager
def _alias_as_utf8(path: Path) -> Iterator[Path]:
    """Yields `path`, or a symbolic link to it if it is not UTF-8, which TensorStore requires."""
    if os.fsencode(path).decode(errors="replace") == str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        (link := Path(directory, "checkpoints")).symlink_to(path.parent)
        yield link / path.name


def _compute_checksum(name: str, item: Any) -> int:
    """Returns a CRC-32 checksum of `item`. orbax does not detect corrupt array data."""
    if name == "progress":
        return zlib.crc32(json.dumps(item, sort_keys=True).encode())
    return sum(zlib.crc32(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(item))


def _create_checkpointer() -> ocp.Checkpointer:
    """Returns a single-process checkpointer, since every host holds the full state.

    Its handlers are fixed, so that a checkpoint's metadata cannot select the code that loads it.
    """
    process_index = jax.process_index()
    single_process = ocp.options.MultiprocessingOptions(
        primary_host=process_index, active_processes={process_index}
    )
    async_options = ocp.AsyncOptions(create_directories_asynchronously=False)
    handler = ocp.CompositeCheckpointHandler(
        composite_options=ocp.CompositeOptions(single_process, async_options=async_options),
        variables=ocp.StandardCheckpointHandler(multiprocessing_options=single_process),
        optimizers=ocp.StandardCheckpointHandler(multiprocessing_options=single_process),
        progress=ocp.JsonCheckpointHandler(multiprocessing_options=single_process),
        checksums=ocp.JsonCheckpointHandler(multiprocessing_options=single_process),
    )
    return ocp.Checkpointer(handler, multiprocessing_options=single_process)


class Checkpoints:
    """Manages the two latest checkpoints in `directory`. Each is written atomically.

    orbax's `CheckpointManager` would create files with mode 0644, and leave a partial checkpoint on
    a full disk.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()

    def _list_latest_first(self) -> list[Path]:
        paths = (path for path in self._directory.glob("*") if path.name.isdecimal())
        return sorted(paths, key=lambda path: -int(path.name))

    def _remove_incomplete(self) -> None:
        for path in self._directory.glob("*"):
            if path.name.startswith(TEMPORARY_PREFIX) or ".orbax-checkpoint-tmp" in path.name:
                shutil.rmtree(path, ignore_errors=True)

    def save(self, state: State, progress: Progress) -> None:
        """Writes a checkpoint on the primary host, and only then deletes the oldest ones."""
        if not hosts.is_primary_host():
            return
        # The variables are a separate item, so that they can be read without optimizer state.
        trees, progress_fields = jax.device_get(state._asdict()), vars(progress)
        checksums = {
            name: _compute_checksum(name, item)
            for name, item in (trees | {"progress": progress_fields}).items()
        }
        items = ocp.args.Composite(
            progress=ocp.args.JsonSave(progress_fields),
            checksums=ocp.args.JsonSave(checksums),
            **{
                name: ocp.args.StandardSave(tree)
                for name, tree in trees.items()
                if jax.tree.leaves(tree)
            },
        )
        self._remove_incomplete()
        try:
            with (
                atomic_write(self._directory / str(progress.step)) as temporary_path,
                _alias_as_utf8(temporary_path) as alias,
                _suppress_transfer_tracebacks(),
            ):
                _create_checkpointer().save(alias, args=items)
        except (OSError, ValueError) as error:  # TensorStore raises ValueError on a full disk.
            self._remove_incomplete()
            raise UserError(
                f"Could not save step {progress.step} in {self._directory} "
                f"({_format_root_cause(error)}). {DISK_FULL_HINT}"
            ) from None
        for path in self._list_latest_first()[_MAX_CHECKPOINTS:]:
            shutil.rmtree(path)

    def _read_checkpoint(
        self, path: Path, targets: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Progress]:
        """Reads and verifies the checkpoint at `path`. A None target restores the stored tree."""
        items: dict[str, Any] = {"progress": ocp.args.JsonRestore()}
        for name, target in targets.items():
            if jax.tree.leaves(target) or (target is None and (path / name).exists()):
                items[name] = ocp.args.StandardRestore(target)
        if (path / "checksums").exists():  # Releases up to 0.2.0 wrote no checksums.
            items["checksums"] = ocp.args.JsonRestore()
        with _alias_as_utf8(path) as alias, _suppress_transfer_tracebacks():
            stored = dict(
                _create_checkpointer().restore(alias, args=ocp.args.Composite(**items)).items()
            )
        checksums, restored = stored.pop("checksums", None), dict(targets) | stored
        for name, item in restored.items():
            if checksums is not None and checksums[name] != _compute_checksum(name, item):
                raise ValueError(f"checksum mismatch in its {name} item")
        progress = Progress(**restored.pop("progress"))
        return restored, progress

    def _read_latest_valid(
        self, targets: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Progress] | None:
        failures: list[str] = []
        for path in self._list_latest_first():
            try:
                restored = self._read_checkpoint(path, targets)
            except Exception as error:  # orbax raises many types, including bare Exception.
                failures.append(f"{path} cannot be read ({_format_root_cause(error)}).")
                continue
            if failures:
                _log.warning("%s Using step %s instead.", " ".join(failures), path.name)
            return restored
        if failures:
            raise UserError(f"{' '.join(failures)} Restore a backup, or train in a new --workdir.")
        return None

    def restore(self, shapes: State) -> tuple[State, Progress] | None:
        """Returns the latest valid checkpoint in host memory, and renames later, corrupt ones."""
        targets = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        if (restored := self._read_latest_valid(targets._asdict())) is None:
            return None
        trees, progress = restored
        for path in self._list_latest_first():
            if int(path.name) > progress.step and hosts.is_primary_host():
                shutil.rmtree(path.with_suffix(".damaged"), ignore_errors=True)
                path.rename(path.with_suffix(".damaged"))
        return State(**trees), progress

    def restore_variables(self) -> tuple[Variables, Progress]:
        """Returns the variables and progress of the latest valid checkpoint."""
        if (restored := self._read_latest_valid({"variables": None})) is None:
            raise UserError(
                f"{self._directory} has no checkpoint. Resume the run with `gait-jax run`."
            )
        return restored[0]["variables"] or {}, restored[1]


def _format_root_cause(error: BaseException) -> str:
    """Returns the root cause's message, without TensorStore's specs and source locations."""
    if error.__cause__ is not None:
        return _format_root_cause(error.__cause__)
    return str(error).partition("\n")[0].partition(" [")[0] or type(error).__name__
