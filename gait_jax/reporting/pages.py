"""The self-contained HTML pages: one run's report, and a comparison of runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from gait_jax.errors import UserError, escape_control_characters
from gait_jax.evaluation.cross_view import average_cells, select_headline_cells
from gait_jax.reporting import plots, table_formats
from gait_jax.reporting.runs import RunGroup, StoredRun
from gait_jax.reporting.tables import Row, build_table
from gait_jax.reporting.thumbnails import TileRows, encode_data_uri, encode_png_uri

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gait_jax.reporting"),
    autoescape=True,
    finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_VALIDATION_PREFIX = "validation/"
_RANKING_COLUMNS = {
    "rank1": "Rank-1",
    "rank5": "Rank-5",
    "rank10": "Rank-10",
    "rank20": "Rank-20",
    "map": "mAP",
}


class Run(NamedTuple):
    """The contents of results.json and details.json."""

    results: dict[str, Any]
    details: dict[str, Any]

    @property
    def tables(self) -> dict[str, np.ndarray]:
        tables = self.details.get("tables", {})
        return {name: np.array(table, float) for name, table in tables.items()}

    def average_by_probe_view(self, probe_set: str) -> tuple[list[str], list[float]]:
        table = self.tables[probe_set]
        means = average_cells(table[:, None], select_headline_cells(table)[:, None])
        return self.details["views"], means.tolist()


def _plot_curves(runs: Mapping[str, Run], is_validation: bool = False) -> list[str]:
    """Returns one plot of all `runs` for each training metric, or for each held-out score."""
    series_by_metric: dict[str, dict[str, Any]] = {}
    for name, run in runs.items():
        for metric, curve in run.details["curves"].items():
            if metric.startswith(_VALIDATION_PREFIX) == is_validation:
                series_by_metric.setdefault(metric, {})[name] = np.transpose(curve)
    return [
        plots.plot_lines(series, "step", metric + " (%)" * is_validation)
        for metric, series in series_by_metric.items()
    ]


def _plot_validation_curves(run: Run) -> list[str]:
    """Plots the held-out scores, which are percentages, on shared axes."""
    series: Any = {
        metric.removeprefix(_VALIDATION_PREFIX): np.transpose(curve)
        for metric, curve in run.details["curves"].items()
        if metric.startswith(_VALIDATION_PREFIX)
    }
    y_label = f"held-out {'score' if len(series) > 1 else ''.join(series)} (%)"
    return [plots.plot_lines(series, "step", y_label)] if series else []


def _select_rows(examples: TileRows, outcome: str) -> TileRows:
    """Returns the rows of `examples` whose probe has `outcome`."""
    selected = {
        name: [r for r in rows if r[0].outcome == outcome] for name, rows in examples.items()
    }
    return {name: rows for name, rows in selected.items() if rows}


def _plot_roc(runs: Mapping[str, Run]) -> list[str]:
    series = {name: run.details["roc"] for name, run in runs.items() if "roc" in run.details}
    labels = "false accept rate per enrolled identity (%)", "true accept rate (%)"
    return [plots.plot_lines(series, *labels, x_scale="log")] if series else []


def _plot_cmc(runs: Mapping[str, Run]) -> str:
    curves = {name: run.details["cmc"] for name, run in runs.items()}
    series = {name: (range(1, len(cmc) + 1), cmc) for name, cmc in curves.items()}
    return plots.plot_lines(series, "rank", "matching rate (%)")


def render_report(run: Run, examples: TileRows, sheets: Mapping[str, Image.Image]) -> str:
    """Renders a cross-view report if `run` has view tables, otherwise a retrieval report."""
    sections: dict[str, Any]
    if run.tables:
        by_view = {name.upper(): run.average_by_probe_view(name) for name in run.tables}
        sections = {
            "heat_maps": {name: plots.create_heat_map(table) for name, table in run.tables.items()},
            "by_view": plots.plot_lines(by_view, "probe view", "rank-1 (%)"),
        }
    else:
        names = (k.removeprefix("map/") for k in run.results["intervals"] if k.startswith("map/"))
        conditions = [name for name in names if name not in run.details["targets"]]
        sections = {
            "columns": _RANKING_COLUMNS,
            "cmc": _plot_cmc({"": run}),
            "conditions": conditions,
        }
    return TEMPLATES.get_template("gait.html" if run.tables else "ranking.html").render(
        results=run.results,
        details=run.details,
        roc=_plot_roc({"": run}),
        curves=_plot_validation_curves(run) + _plot_curves({"": run}),
        examples=_select_rows(examples, "probe"),
        failures=_select_rows(examples, "failed_probe"),
        sheets={title: encode_png_uri(sheet) for title, sheet in sheets.items()},
        **sections,
    )


def _average_details(group: RunGroup) -> Run:
    """Returns the mean over seeds of the view tables, the CMC, the ROC and the training curves."""
    all_details = [run.details for run in group]

    def average_arrays(arrays: Iterable[Any]) -> Any:
        return np.mean([np.array(array, float) for array in arrays], axis=0)

    details = dict(all_details[0])
    for key in ("cmc", "roc"):
        if all(key in d for d in all_details):
            details[key] = average_arrays(d[key] for d in all_details)
    names = details.get("tables", ())
    details["tables"] = {n: average_arrays(d["tables"][n] for d in all_details) for n in names}
    values: dict[str, dict[float, list[float]]] = {}
    for metric, curve in (item for d in all_details for item in d["curves"].items()):
        for step, value in curve:
            values.setdefault(metric, {}).setdefault(step, []).append(value)
    details["curves"] = {
        metric: [(step, np.mean(by_step[step])) for step in sorted(by_step)]
        for metric, by_step in values.items()
    }
    return Run(group[0].results, details)


def _name_rows(rows: Sequence[Row]) -> list[str]:
    """Names single runs by their workdirs if those differ, and other rows by their settings."""
    names = [row.runs[0].directory.resolve().name for row in rows]
    if len(set(names)) == sum(len(row.runs) for row in rows):
        return names
    return [
        ", ".join(
            f"{key}=" * (key not in ("config", "directory")) + table_formats.format_value(value)
            for key, value in row.label.items()
            if value != ""
        )
        for row in rows
    ]


def render_comparison(stored_runs: Sequence[StoredRun]) -> str:
    """Renders groups of seeds in shared plots, with difference heat maps against the first."""
    metrics = stored_runs[0].results["metrics"]
    table = build_table(stored_runs, [key for key in _RANKING_COLUMNS if key in metrics])
    rows = dict(zip(_name_rows(table.rows), table.rows, strict=True))
    runs = {name: _average_details(row.runs) for name, row in rows.items()}
    (first_name, first), *others = runs.items()
    for name, run in others:
        if (run.details.get("views"), list(run.tables)) != (
            first.details.get("views"),
            list(first.tables),
        ):
            raise UserError(
                f"{name} and {first_name} were scored on different views or probe sets, "
                "so they cannot be compared."
            )
    by_view = [
        plots.plot_lines(
            {name: run.average_by_probe_view(probe_set) for name, run in runs.items()},
            "probe view",
            f"{probe_set.upper()} rank-1 (%)",
        )
        for probe_set in first.tables
    ]
    labeled = (row._replace(label={"": name}) for name, row in rows.items())
    sections = [
        s._replace(rows=[next(labeled) for _ in s.rows], published={}) for s in table.sections
    ]
    return TEMPLATES.get_template("comparison.html").render(
        rows=rows,
        cells=table_formats.format_cells(table._replace(sections=sections)),
        caption=table_formats.format_caption(table),
        first=first_name,
        views=first.details.get("views"),
        accuracy=by_view or [_plot_cmc(runs)],
        roc=_plot_roc(runs),
        differences={
            name: {
                probe_set: plots.create_heat_map(
                    table - first.tables[probe_set], is_difference=True
                )
                for probe_set, table in run.tables.items()
            }
            for name, run in others
        },
        curves=_plot_curves(runs, is_validation=True) + _plot_curves(runs),
    )


def render_matches(matches: Sequence[Any]) -> str:
    """Renders each probe in `matches` next to its candidates."""
    return TEMPLATES.get_template("matches.html").render(
        matches=matches, encode_jpeg_uri=partial(encode_data_uri, "jpeg")
    )
