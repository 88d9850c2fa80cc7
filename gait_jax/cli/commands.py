"""Handlers of the experiment commands. Slow imports are deferred to the handlers."""

import json
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import gait_jax
from gait_jax import catalog
from gait_jax.cli.evaluation import print_metrics
from gait_jax.errors import UserError, escape_control_characters
from gait_jax.storage import atomic_write
from gait_jax.training.heap import configure_allocator


def require_suffix(file: Path, suffix: str, option: str) -> None:
    """Rejects a `file` without `suffix`, so that a typo cannot overwrite another file type."""
    if file.suffix.lower() != suffix:
        raise UserError(f"{option} must name a {suffix} file, not {file}.")


def _list_leaf_keys(key: str, value: Any) -> list[str]:
    if not isinstance(value, dict):
        return [key]
    return [leaf for name in value for leaf in _list_leaf_keys(f"{key}.{name}", value[name])]


def parse_assignments(assignments: list[str], option: str = "--set") -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    assigned_keys: set[str] = set()
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise UserError(f"{option} takes KEY=VALUE, but '{assignment}' has no '='.")
        value = catalog.parse_yaml(text, f"{option} {key}")
        leaf_keys = _list_leaf_keys(key, value)
        if repeated := overrides.keys() & {key} or assigned_keys.intersection(leaf_keys):
            raise UserError(f"{option} gives {min(repeated)} more than once.")
        overrides[key] = value
        assigned_keys.update(leaf_keys)
    return overrides


def _create_host_context(
    coordinator: str | None, hosts: int, host_index: int
) -> AbstractContextManager:
    if not 0 <= host_index < hosts:
        raise UserError(f"--host-index is {host_index}, but must be from 0 to {hosts - 1}.")
    if hosts == 1 and coordinator is None:
        return nullcontext()
    if hosts == 1 or not re.fullmatch(r".+:\d{1,5}", coordinator or ""):
        raise UserError("Pass both --hosts N and --coordinator HOST:PORT, where HOST is host 0.")
    from gait_jax.training.hosts import join_hosts

    return join_hosts(str(coordinator), hosts, host_index)


def run_experiment(
    config: str, data: str | None, workdir: str | None, assignments: list[str], **host_options: Any
) -> None:
    """Prepare the data, train or resume, evaluate and report."""
    configure_allocator()  # Before an import or the coordinator starts a thread.
    overrides = parse_assignments(assignments)
    with _create_host_context(**host_options):
        results = gait_jax.run(config, data, workdir, overrides)
    if host_options["host_index"] == 0:
        print_metrics(results)


def measure_scaling(
    config: str,
    devices: list[int] | None,
    batches: list[int] | None,
    out: str | None,
    assignments: list[str],
    seconds: float,
    trace: bool,
    **host_options: Any,
) -> None:
    """Time a config's training step on several device counts and batch sizes."""
    configure_allocator()
    from gait_jax.reporting.scaling import format_tables

    overrides = parse_assignments(assignments)
    with _create_host_context(**host_options):
        results = gait_jax.scale(config, devices, batches, out, overrides, seconds, trace)
    if host_options["host_index"] == 0:
        print(results["label"])
        for title, rows in format_tables(results).items():
            print(
                f"\n{title}", *("".join(f"{cell:>11} " for cell in row) for row in rows), sep="\n"
            )


def list_configs() -> None:
    """List the shipped configs, with their measured duration and result."""
    width = max(map(len, catalog.list_config_names()))
    print(f"{'config':{width}}  {'training':>8}  {'rank-1 (NM/BG/CL)':20}  summary")
    for name in catalog.list_config_names():
        duration, rank1_text = "", "no full run"
        if results := catalog.read_measured_results(name):
            duration = f"{results['train_seconds'] / 60:.1f} min"
            rank1_text = " / ".join(
                f"{value:.1f}" for value in catalog.select_headline_metrics(results).values()
            )
        print(f"{name:{width}}  {duration:>8}  {rank1_text:20}  {catalog.read_summary(name)}")


def score_features(features: Path, metric: str | None, rerank: bool, as_json: bool) -> None:
    """Score features or a distance matrix from any framework."""
    from gait_jax.evaluation.scoring import read_arguments

    arguments = read_arguments(features)
    if "distances" not in arguments:
        arguments["rerank"] = arguments.get("rerank") or rerank
        scores = gait_jax.score(**arguments | ({"metric": metric} if metric else {}))
    elif metric or rerank:
        raise UserError(f"--metric and --rerank require features, but {features} holds distances.")
    else:
        scores = gait_jax.score_distances(**arguments)
    if as_json:
        print(json.dumps(scores))
        return
    metrics = {key: value for key, value in scores.items() if not isinstance(value, list)}
    width = max(map(len, metrics)) + 1
    for key, value in metrics.items():
        print(f"{key:{width}}{round(value, 2)}")
    if views := [escape_control_characters(str(view)) for view in scores.get("views", ())]:
        print("\nRank-1 by query view (rows) and gallery view (columns)")
        cells = [["" if x is None else f"{x:.1f}" for x in row] for row in scores["cross_view"]]
        width = max(5, *map(len, views))
        for view, row in zip(["", *views], [views, *cells], strict=True):
            print(*(f"{cell:>{width}}" for cell in (view, *row)))


def translate_inputs(workdir: Path, inputs: list[Path], out: Path) -> None:
    """Render sequences in every view, or appearance swaps and attention maps for images."""
    from gait_jax.experiment import diagnostics

    require_suffix(out, ".png", "--out")
    if any(path.resolve() in (out.resolve(), out.resolve().parent) for path in inputs):
        raise UserError(f"--out {out} would modify one of the inputs. Choose another path.")
    image, errors = diagnostics.translate(workdir, inputs)
    with atomic_write(out) as temporary_path:
        image.save(temporary_path)
    print(escape_control_characters(f"Image: {out}"))
    if errors:
        raise UserError("\n".join(errors))
