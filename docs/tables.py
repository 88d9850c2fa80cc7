"""Fills the docs' tables from results/: `python -m docs.tables`.

A table is delimited by `<!-- KIND ARGUMENT ... -->` and `<!-- end -->`.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

from gait_jax.reporting.table_formats import format_statistic, join_markdown_rows
from gait_jax.reporting.tables import summarize_metric

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_INDEX_PAGE = ROOT / "docs" / "results.md"
_TABLE_PATTERN = re.compile(
    r"(<!-- (runs|figures|transfer|index) (.*?) -->\n).*?(<!-- end -->)", re.DOTALL
)


def _read_result(name: str) -> dict[str, Any]:
    return json.loads((ROOT / "results" / f"{name}.json").read_text(encoding="utf-8"))


def _format_metric(results: dict[str, Any], key: str) -> str:
    if key == "cpu_minutes":
        return f"{results['cpu_seconds'] / 60:.1f}"
    return format_statistic(summarize_metric([results], key))


def render_runs(arguments: list[str]) -> str:
    """Renders a row per result. `arguments` has result names, `|`, and a `TITLE=KEY` per column."""
    split = arguments.index("|")
    columns = dict(column.split("=") for column in arguments[split + 1 :])
    rows = [["Run", *(title.replace("_", " ") for title in columns)]]
    for name in arguments[:split]:
        rows.append(
            [f"`{name}`", *(_format_metric(_read_result(name), key) for key in columns.values())]
        )
    return join_markdown_rows(rows)


def render_transfer(arguments: list[str]) -> str:
    """Renders cross-dataset rank-1. `arguments` has result names, `|`, and dataset names.

    A run's results on other datasets are in `<run>/<dataset>.json`.
    """
    split = arguments.index("|")

    def format_cell(name: str, target: str) -> str:
        results = _read_result(name)
        if f"rank1/{target}" in results["metrics"]:
            return _format_metric(results, f"rank1/{target}")
        return _format_metric(
            results if results["dataset"] == target else _read_result(f"{name}/{target}"), "rank1"
        )

    targets = arguments[split + 1 :]
    rows = [
        [f"`{name}`", *(format_cell(name, target) for target in targets)]
        for name in arguments[:split]
    ]
    return join_markdown_rows([["Run", *targets], *rows])


def render_benchmark(arguments: list[str]) -> str:
    """Renders the benchmark `arguments[0]`, with a row per case of its `<case>/<metric>` keys."""
    cases: dict[str, dict[str, float]] = {}
    for key, value in _read_result(os.path.normpath(f"benchmarks/{arguments[0]}"))[
        "metrics"
    ].items():
        case, _, metric = key.rpartition("/")
        cases.setdefault(case, {})[metric] = value
    columns = arguments[1:] or list(next(iter(cases.values())))
    cases = {case: metrics for case, metrics in cases.items() if metrics.keys() & set(columns)}
    rows = [["Case", *(column.replace("_", " ") for column in columns)]]
    for case, metrics in cases.items():
        rows.append(
            [case, *(f"{float(f'{metrics[c]:.3g}'):,g}" if c in metrics else "" for c in columns)]
        )
    return join_markdown_rows(rows)


def _find_cited_results(text: str) -> set[str]:
    """Returns the names of the results that the page `text` tabulates or refers to."""
    names = set(re.findall(r"results/([\w/]+)\.json", text))
    for _, kind, arguments, _ in _TABLE_PATTERN.findall(text):
        rows, _, columns = (part.split() for part in arguments.partition("|"))
        names.update(rows, (f"benchmarks/{name}" for name in rows[:1]))
        if kind == "transfer":
            names.update(f"{name}/{target}" for name in rows for target in columns)
    return names


def _format_link(page: Path) -> str:
    return f"[{page.stem}]({os.path.relpath(page, _INDEX_PAGE.parent)})"


def _get_run_cells(results: dict[str, Any]) -> dict[str, str]:
    split = {"test": "test", "holdout": "held out"}[results["scored_on"]]
    return {
        "Config": results["config"],
        "Data set": results["dataset"],
        "Identities scored": f"{results['scored_people']} {split}",
        "Steps": f"{results['steps']:,}",
        "Device": results["device"],
        "Version": results["version"],
    }


def _get_benchmark_cells(results: dict[str, Any]) -> dict[str, str]:
    versions = results.get("versions", {}).items()
    return {"Device": results["device"], "Versions": ", ".join(map(" ".join, versions))}


def render_index(arguments: list[str]) -> str:
    """Lists each result file of the kind `runs` or `benchmarks`, with the pages that cite it."""
    is_run_index, results_directory = arguments == ["runs"], ROOT / "results"
    sources = {
        page: _find_cited_results(page.read_text(encoding="utf-8"))
        for page in PAGES
        if page != _INDEX_PAGE
    }
    names = (
        path.relative_to(results_directory).with_suffix("").as_posix()
        for path in results_directory.rglob("*.json")
    )
    rows = []
    for name in sorted(names):
        if ("scored_on" in (results := _read_result(name))) == is_run_index:
            links = [
                _format_link(page) for page, cited_names in sources.items() if name in cited_names
            ]
            rows.append(
                {"File": f"[{name}](../results/{name}.json)"}
                | (_get_run_cells if is_run_index else _get_benchmark_cells)(results)
                | {"Page": ", ".join(links)}
            )
    return join_markdown_rows([list(rows[0]), *(list(row.values()) for row in rows)])


def fill_tables(text: str) -> str:
    renderers = {
        "runs": render_runs,
        "figures": render_benchmark,
        "transfer": render_transfer,
        "index": render_index,
    }
    return _TABLE_PATTERN.sub(lambda m: f"{m[1]}{renderers[m[2]](m[3].split())}{m[4]}", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(fill_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
