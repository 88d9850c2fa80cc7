"""A run's working directory: its lock, its metadata and its files."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pydantic
import safetensors.numpy
from flax.traverse_util import flatten_dict
from ruamel.yaml import YAML

from gait_jax.errors import UserError, wrap_read_errors
from gait_jax.model.config import Config, validate_config
from gait_jax.storage import (
    FORMAT_VERSION,
    RESTORE_HINT,
    atomic_write,
    create_private_directory,
    read_json,
    require_format,
    write_json,
)
from gait_jax.training import hosts
from gait_jax.training.settings import MUTABLE_KEYS

_OUTPUT_NAMES = (
    "config.yaml",
    "checkpoints",
    "logs",
    "results.json",
    "details.json",
    "report.html",
    "submission.csv",
    "span.safetensors",
    "fingerprints.json",
)
_MAX_SAMPLED_FINGERPRINTS = 1024  # 20 kB in an exported model.


@dataclass(frozen=True)
class Origin:
    """The provenance of a run: its inputs other than the config.

    Attributes:
        people: The training identities in `dataset`.
        earlier_people: The training identities of the initial weights, by dataset.
        fingerprint_sample: The lowest content fingerprints of all training records, inherited ones
            included. An exported model has this sample only.
    """

    name: str
    overrides: dict[str, Any]
    data_folder: str | None
    data_digest: str = ""
    people: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    earlier_people: dict[str, list[str]] = field(default_factory=dict)
    dataset: str = ""
    fingerprint_sample: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, values: Any) -> "Origin":
        """Validates `values`, which come from an untrusted file."""
        return pydantic.TypeAdapter(cls).validate_python(values)

    def get_training_identities(self) -> dict[str, list[str]]:
        """Returns all training identities by dataset, including those of the initial weights."""
        identities = {*self.people, *self.earlier_people.get(self.dataset, ())}
        return self.earlier_people | {self.dataset: sorted(identities)}


def _get_immutable_values(config: Config) -> dict[str, Any]:
    excluded: Any = {"summary": True, "published": True, "evaluation": True, "train": MUTABLE_KEYS}
    return flatten_dict(config.model_dump(mode="json", exclude=excluded), sep=".")


class Workdir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._input_state_file = self.path / "span.safetensors"
        self.fingerprint_file = self.path / "fingerprints.json"

    def get_evaluation_directory(self, name: str, digest: str) -> Path:
        """Returns the output directory for an evaluation on other data or settings."""
        return self.path / "evaluations" / f"{name}-{digest[:8]}"

    def _has_run(self) -> bool:
        return (self.path / "run.json").is_file()

    def has_checkpoint(self) -> bool:
        return any(path.name.isdecimal() for path in self.path.glob("checkpoints/*"))

    def read(self) -> tuple[Config, Origin]:
        if not self._has_run():
            raise UserError(f"{self.path} contains no run. Pass the --workdir of `gait-jax run`.")
        with wrap_read_errors(file := self.path / "run.json", RESTORE_HINT):
            record = read_json(file)
            config = validate_config(record["config"], str(file))
            return config, Origin.parse(record["origin"] | {"dataset": config.data.name})

    def read_fingerprints(self) -> set[str]:
        """Returns the content fingerprints of all training records. Release 0.3.1 stored none."""
        if not self.fingerprint_file.is_file():
            return set()
        with wrap_read_errors(self.fingerprint_file, RESTORE_HINT):
            return set(read_json(self.fingerprint_file)["fingerprints"])

    def read_input_state(self) -> dict[str, np.ndarray] | None:
        """Returns the fitted arrays of the run's input spec, if it has any."""
        if not (file := self._input_state_file).exists():
            return None
        with wrap_read_errors(file, RESTORE_HINT):
            arrays = safetensors.numpy.load_file(file)
            require_format(file, int(arrays.pop("format")))
        return arrays

    def write_input_state(self, state: Mapping[str, np.ndarray] | None) -> None:
        if state is not None and not self._input_state_file.exists():
            arrays = {**state, "format": np.array(FORMAT_VERSION)}
            with atomic_write(self._input_state_file) as temporary_path:
                safetensors.numpy.save_file(arrays, temporary_path)

    def require_same_data(self, data_digest: str) -> None:
        if self._has_run() and self.read()[1].data_digest != data_digest:
            raise UserError(
                f"{self.path} contains a run on another dataset, or its data has changed. "
                "Choose another --workdir."
            )

    def require_compatible(self, config: Config) -> None:
        """Raises if a run of `config` would overwrite another run or unrelated files."""
        hint = "Choose another --workdir."
        if self.path.is_file():
            raise UserError(f"{self.path} is a file, not a directory. {hint}")
        if not self._has_run():
            if conflicts := [name for name in _OUTPUT_NAMES if (self.path / name).exists()]:
                raise UserError(f"{self.path} contains {conflicts[0]}, but no run.json. {hint}")
            return
        stored_config, origin = self.read()
        old, new = _get_immutable_values(stored_config), _get_immutable_values(config)
        if changed := [key for key in old | new if old.get(key) != new.get(key)]:
            differences = [
                f"{key} is {old.get(key)} there, {new.get(key)} here" for key in changed[:3]
            ]
            raise UserError(
                f"{self.path} contains a run of another config, {origin.name}: "
                f"{'; '.join(differences)}. {hint}"
            )

    def _lock_exclusively(self) -> contextlib.AbstractContextManager[Any]:
        create_private_directory(self.path)
        try:
            return filelock.FileLock(self.path / ".lock", mode=0o600).acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(f"Another process is using {self.path}. Wait for it to exit.") from None

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Locks the workdir on the primary host. All hosts synchronize on entry and exit."""
        with self._lock_exclusively() if hosts.is_primary_host() else contextlib.nullcontext():
            hosts.wait_for_hosts()
            yield
            hosts.wait_for_hosts()

    @hosts.run_primary_first()
    def register_run(self, config: Config, origin: Origin, fingerprints: set[str]) -> Origin:
        """Records a new run, or checks that it matches the recorded run. Requires the lock."""
        self.require_compatible(config)
        self.require_same_data(origin.data_digest)
        if self._has_run():
            origin = replace(self.read()[1], data_folder=origin.data_folder)
        values, sorted_fingerprints = config.model_dump(mode="json"), sorted(fingerprints)
        sample = sorted_fingerprints[:_MAX_SAMPLED_FINGERPRINTS]
        origin = replace(origin, dataset=config.data.name, fingerprint_sample=sample)
        if hosts.is_primary_host():
            write_json(self.path / "run.json", {"config": values, "origin": asdict(origin)})
            write_json(self.fingerprint_file, {"fingerprints": sorted_fingerprints})
            with atomic_write(self.path / "config.yaml") as temporary_path:
                YAML().dump(values, temporary_path)
        return origin
