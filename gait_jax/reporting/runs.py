"""Finds finished runs, and groups them by protocol and by settings."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from natsort import natsorted

from gait_jax.errors import UserError
from gait_jax.model.workdir import Workdir
from gait_jax.storage import read_json
from gait_jax.training.settings import MUTABLE_KEYS

SWEEP_FILE_NAME = "sweep.json"
_MAX_SEARCH_DEPTH = 3  # As in runs/<sweep>/<variant>/<seed>.
_UNGROUPED_KEYS: Any = {  # Runs that differ only in these are repetitions of one experiment.
    "seed": True,
    "summary": True,
    "published": True,
    "train": MUTABLE_KEYS - {"dtype"},
    "evaluation": {"baseline", "probe_views"},
}
# The other `data` keys decide the split. results.json has the effect of `name` and `splits`.
_NON_SPLIT_KEYS = {"name", "splits", "size", "clips", "targets", "viewpoints"}


class StoredRun(NamedTuple):
    """A finished run or evaluation.

    Attributes:
        settings: The values that can change the result, except the seed, by dotted key.
        protocol: What is recorded about the data and its split. Older runs have fewer keys.
    """

    directory: Path
    results: dict[str, Any]
    details: dict[str, Any]
    settings: dict[str, Any]
    protocol: dict[str, Any]


RunGroup = list[StoredRun]  # Runs that differ only in their seeds.


def _flatten_values(values: Any, key: str) -> dict[str, Any]:
    """Returns the leaves of `values` by dotted key. A list of scalars is a leaf."""
    if isinstance(values, list) and any(isinstance(item, dict) for item in values):
        values = dict(enumerate(values))
    if not isinstance(values, dict):
        return {key: values}
    children = (_flatten_values(v, f"{key}.{name}".lstrip(".")) for name, v in values.items())
    return {name: value for child in children for name, value in child.items()}


def read_run(directory: Path) -> StoredRun:
    """Reads a workdir, or a directory that `evaluate` wrote."""
    results, details = (read_json(directory / f"{name}.json") for name in ("results", "details"))
    settings = {key: value for key, value in results["overrides"].items() if key != "seed"}
    protocol, parent = {"dataset": results["dataset"]}, directory.resolve().parent
    if (directory / "run.json").is_file():
        config, origin = Workdir(directory).read()
        settings = config.model_dump(mode="json", exclude=_UNGROUPED_KEYS)
        split_values = config.data.model_dump(mode="json", exclude=_NON_SPLIT_KEYS)
        protocol |= _flatten_values(split_values, "data") | {"data_digest": origin.data_digest[:8]}
    elif parent.name == "evaluations" and (parent.parent / "run.json").is_file():
        settings = Workdir(parent.parent).read()[0].model_dump(mode="json", exclude=_UNGROUPED_KEYS)
        protocol["data_digest"] = directory.resolve().name.rpartition("-")[2]
    else:
        settings["config"] = results["config"]
    protocol |= {k: results[k] for k in ("scored_on", "splits", "scored_people") if k in results}
    protocol |= {"test_digest": details["test_digest"]} if "test_digest" in details else {}
    scored = {"evaluation.rerank": results.get("reranked", False), "steps": results["steps"]}
    return StoredRun(directory, results, details, _flatten_values(settings, "") | scored, protocol)


def find_run_directories(path: Path, max_depth: int = _MAX_SEARCH_DEPTH) -> list[Path]:
    """Returns `path` if it has a run, or else the runs below it, a sweep's in its own order."""
    if any((path / name).is_file() for name in ("results.json", "run.json")):
        return [path]
    if not max_depth or not path.is_dir():
        return []
    sweep_file = path / SWEEP_FILE_NAME
    variants = read_json(sweep_file)["variants"] if sweep_file.is_file() else []
    names = dict.fromkeys([*variants, *natsorted(os.listdir(path))])
    return [run for name in names for run in find_run_directories(path / name, max_depth - 1)]


def read_runs(paths: Iterable[Path]) -> tuple[list[StoredRun], list[str]]:
    """Returns the runs in or below `paths`, and an error message for each unreadable one."""
    runs, errors, visited = [], [], set()
    for directory in (found for path in paths for found in find_run_directories(path) or [path]):
        if directory.resolve() in visited:
            raise UserError(f"The workdir {directory} is given more than once.")
        visited.add(directory.resolve())
        try:
            runs.append(read_run(directory))
        except UserError as error:
            errors.append(str(error))
    return runs, errors


def find_protocol_difference(first: StoredRun, second: StoredRun) -> str | None:
    """Returns the first protocol key that both runs have, with different values."""
    keys = (k for k, value in first.protocol.items() if second.protocol.get(k, value) != value)
    return next(keys, None)


def group_by_protocol(runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
    groups: list[list[StoredRun]] = []
    for run in runs:
        for group in groups:
            if not any(find_protocol_difference(run, other) for other in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def require_same_protocol(runs: Sequence[StoredRun]) -> None:
    first_group, *other_groups = group_by_protocol(runs)
    for other in (group[0] for group in other_groups):
        for run in first_group:
            if key := find_protocol_difference(run, other):
                raise UserError(
                    f"{run.directory} and {other.directory} have different data or protocols: "
                    f"{key} is {run.protocol[key]} and {other.protocol[key]}. They cannot be "
                    "pooled or paired. Pass --mixed to list them separately."
                )


def group_by_settings(runs: Sequence[StoredRun]) -> list[RunGroup]:
    """A repeated seed is not an independent sample, so it starts another group."""
    groups: list[RunGroup] = []
    for run in runs:
        for group in groups:
            seeds = (other.results["seed"] for other in group)
            if group[0].settings == run.settings and run.results["seed"] not in seeds:
                group.append(run)
                break
        else:
            groups.append([run])
    return groups


def _get_common_directory(group: RunGroup) -> str:
    directories = [run.directory for run in group]
    is_absolute = any(directory.is_absolute() for directory in directories)
    return os.path.commonpath([d.absolute() if is_absolute else d for d in directories]) or "."


def label_groups(groups: Sequence[RunGroup]) -> list[dict[str, Any]]:
    """Returns the values that tell `groups` apart, with the same keys for each.

    These are the overridden keys that vary within one config, and any further key that separates
    two groups. A key that a group lacks has the value "".
    """
    rows = [
        {"config": first.results["config"], "dataset": first.results["dataset"]}
        | first.settings
        | {"directory": _get_common_directory(group), "first_run": str(first.directory)}
        for group in groups
        for first in group[:1]
    ]

    def count_labels(*keys: str) -> int:
        return len({repr([row.get(key, "") for key in keys]) for row in rows})

    all_keys = dict.fromkeys(
        ["config", "dataset", *(k for group in groups for k in group[0].settings)]
    )
    overridden = dict.fromkeys(key for group in groups for key in group[0].results["overrides"])
    config_count = count_labels("config")
    selected = ["config"] if config_count > 1 or len(rows) == 1 else []
    for prefix in overridden:
        keys = (k for k in all_keys if f"{k}.".startswith(f"{prefix}.") and k not in selected)
        selected += [key for key in keys if count_labels("config", key) > config_count]
    for key in (*all_keys, "directory", "first_run"):
        if count_labels(*selected, key) > count_labels(*selected):
            selected.append(key)
    return [{key: row.get(key, "") for key in selected} for row in rows]
