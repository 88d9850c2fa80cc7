"""The parsers of the commands that sweep, tabulate and compare runs, and score features."""

import argparse
from typing import Any

from gait_jax.cli import analysis, commands
from gait_jax.cli.arguments import AddCommand, add_config_arguments, parse_path


def _parse_indices(text: str) -> list[int]:
    indices = [int(part) if part.strip().isdecimal() else -1 for part in text.split(",")]
    if min(indices) < 0 or len(set(indices)) < len(indices):
        raise argparse.ArgumentTypeError(f"'{text}' must be distinct integers, such as 0,1,2")
    return indices


def _add_sweep_command(add_command: AddCommand) -> None:
    sweep = add_command("sweep", analysis.sweep_configs)
    add_config_arguments(sweep)
    repeated: dict[str, Any] = {"nargs": "+", "default": []}
    sweep.add_argument(
        "--grid", action="extend", metavar="KEY=V1,V2", help="run every combination", **repeated
    )
    sweep.add_argument(
        "--variant",
        dest="variants",
        action="append",
        metavar=("NAME", "KEY=VALUE"),
        help="also run the config with these overrides",
        **repeated,
    )
    sweep.add_argument("--seeds", type=_parse_indices, default="0,1,2", help="default: %(default)s")
    sweep.add_argument("--data", type=parse_path, metavar="DIR", help="default: as for run")
    sweep.add_argument("--out", type=parse_path, metavar="DIR", help="default: runs/sweep_<config>")
    executors = sweep.add_mutually_exclusive_group()
    executors.add_argument(
        "--gpus",
        type=_parse_indices,
        metavar="0,1",
        help="one run on each of these GPUs; default: one run at a time, on all devices",
    )
    executors.add_argument(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="submit a job array, with submitit parameters such as partition=gpu time=240",
    )


def _add_table_command(add_command: AddCommand) -> None:
    table = add_command("table", analysis.tabulate_runs)
    table.add_argument(
        "directories", nargs="+", type=parse_path, metavar="DIR", help="a sweep, or a workdir"
    )
    table.add_argument(
        "--format",
        dest="output_format",
        choices=["markdown", "latex", "csv", "json"],
        default="markdown",
        help="default: %(default)s",
    )
    table.add_argument(
        "--metrics",
        type=lambda text: [key.strip() for key in text.split(",")],
        default=[],
        metavar="KEY,KEY",
        help="keys of results.json; default: the headline metrics",
    )
    table.add_argument("--baseline", type=parse_path, metavar="DIR", help="default: the first row")
    table.add_argument(
        "--mixed", action="store_true", help="list different data or protocols separately"
    )


def add_analysis_commands(add_command: AddCommand) -> None:
    _add_sweep_command(add_command)
    _add_table_command(add_command)
    compare = add_command("compare", analysis.compare_runs)
    compare.add_argument("workdirs", nargs="+", type=parse_path, metavar="WORKDIR")
    compare.add_argument(
        "--out", type=parse_path, default="comparison.html", help="default: %(default)s"
    )

    score = add_command("score", commands.score_features)
    score.add_argument(
        "features",
        type=parse_path,
        metavar="FEATURES.npz",
        help="query and gallery, or distances; query_ids and gallery_ids; optionally "
        "query_cameras, gallery_cameras, query_views and gallery_views",
    )
    score.add_argument(
        "--metric", choices=["euclidean", "cosine"], help="default: the file's, or euclidean"
    )
    score.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    score.add_argument("--rerank", action="store_true", help="k-reciprocal re-ranking")
