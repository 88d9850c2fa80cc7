"""The shipped configs and their measured results, readable without importing JAX."""

import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from gait_jax.errors import UserError, find_nearest_name

_PACKAGE_ROOT = Path(__file__).parent
# configs/ and results/ are inside the package in a wheel, and next to it in a checkout.
_ROOT = _PACKAGE_ROOT if (_PACKAGE_ROOT / "configs").is_dir() else _PACKAGE_ROOT.parent
CONFIG_DIRECTORY, RESULTS_DIRECTORY = _ROOT / "configs", _ROOT / "results"
MAX_CONFIG_BYTES = 2**20


def list_config_names() -> list[str]:
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.yaml"))


def read_measured_results(name: str) -> dict[str, Any] | None:
    path = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None


def select_headline_metrics(results: dict[str, Any]) -> dict[str, float]:
    """Returns rank-1 from `results`, per probe set or target dataset if there are several."""
    metrics = results["metrics"]
    keys = [key for key in metrics if re.fullmatch(r"rank1/[a-z0-9]+(?<!mean)", key)] or ["rank1"]
    return {key: metrics[key] for key in keys}


def read_summary(name: str) -> str:
    return parse_yaml(locate_config(name).read_bytes(), name)["summary"]


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:  # E.g. date 2024-13-01.
        raise UserError(f"{source} is not valid YAML: {error}") from None


def locate_config(name: str | Path, base_directory: Path = Path()) -> Path:
    """Returns the path of the shipped config `name`, or of a file relative to `base_directory`."""
    if str(name) in list_config_names():
        return CONFIG_DIRECTORY / f"{name}.yaml"
    path = base_directory / Path(name).expanduser()
    if not path.is_file():
        raise UserError(
            f"'{name}' is neither a file nor a shipped config; did you mean "
            f"'{find_nearest_name(str(name), list_config_names())}'? `gait-jax configs` lists them."
        )
    return path


def merge_values(base: Any, changes: Any) -> Any:
    """Merges `changes` into `base`, recursively for mappings. Other values are replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merge_values(base.get(key), value) for key, value in changes.items()}


def merge_configs(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merges the config `changes` into `base`.

    A different test set clears the published metrics. A different method clears the method's keys
    except its features, so that two methods can be compared on the same features.
    """
    data, old_method, new_method = changes.get("data"), base.get("method"), changes.get("method")
    if isinstance(data, dict) and data.keys() & {
        "name",
        "protocol",
        "partition",
        "holdout",
        "pairs",
    }:
        base = base | {"published": {}}
    if (
        isinstance(old_method, dict)
        and isinstance(new_method, dict)
        and old_method.get("name") != new_method.get("name", old_method.get("name"))
    ):
        keys = {"features", "kernel"} if isinstance(old_method.get("features"), list) else set()
        base = base | {"method": {key: old_method[key] for key in keys & old_method.keys()}}
    return merge_values(base, changes)


def read_config(path: Path, visited_paths: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Returns the config at `path`, merged into the config that it `extends`."""
    if path.resolve() in visited_paths:
        raise UserError(f"{path} extends itself.")
    if (size := path.stat().st_size) > MAX_CONFIG_BYTES:
        raise UserError(f"{path} has {size:,} bytes, but the limit for a YAML config is 1 MiB.")
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} must be a mapping of keys to values, such as 'extends: demo'.")
    if "extends" not in values:
        return values
    if not isinstance(parent := values.pop("extends"), str):
        raise UserError(f"{path}: extends must name one config, as in 'extends: demo'.")
    base = read_config(locate_config(parent, path.parent), (*visited_paths, path.resolve()))
    return merge_configs(base | {"summary": ""}, values)
