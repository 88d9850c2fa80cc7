"""Statistics of runs: means over seeds, and paired differences from a baseline."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from gait_jax.errors import UserError, find_nearest_name
from gait_jax.evaluation.bootstrap import IdentityScores, compute_paired_interval
from gait_jax.reporting.runs import (
    RunGroup,
    StoredRun,
    find_protocol_difference,
    group_by_protocol,
    group_by_settings,
    label_groups,
)


class Statistic(NamedTuple):
    """One metric of one group of runs, in percent. Intervals are 95%, over identities.

    Attributes:
        values: One per seed.
        std: The sample standard deviation, given several seeds.
        interval: Given a single seed.
        difference, difference_interval: The mean minus the baseline's mean.
    """

    values: list[float]
    mean: float
    std: float | None
    interval: Sequence[float] | None
    difference: float | None = None
    difference_interval: Sequence[float] | None = None


class Row(NamedTuple):
    """`label` has the settings that tell it from other rows."""

    label: dict[str, Any]
    runs: RunGroup
    is_baseline: bool
    statistics: dict[str, Statistic]


class Section(NamedTuple):
    """The rows of one protocol, and its published metrics by source."""

    protocol: str
    rows: list[Row]
    published: dict[str, dict[str, float]]


class Table(NamedTuple):
    metric_keys: list[str]
    sections: list[Section]

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]


def summarize_metric(results: Sequence[dict[str, Any]], key: str) -> Statistic:
    """`results` has the contents of results.json for each seed."""
    values = [entry["metrics"][key] for entry in results]
    if len(values) == 1:
        return Statistic(values, values[0], None, results[0]["intervals"].get(key))
    return Statistic(values, round(fmean(values), 4), round(stdev(values), 4), None)


def _has_metric(group: RunGroup, key: str) -> bool:
    return all(key in run.results["metrics"] for run in group)


def _compare_metric(group: RunGroup, baseline: RunGroup, key: str) -> Statistic:
    statistic = summarize_metric([run.results for run in group], key)
    if group is baseline or not _has_metric(baseline, key):
        return statistic
    baseline_mean = summarize_metric([run.results for run in baseline], key).mean
    statistic = statistic._replace(difference=round(statistic.mean - baseline_mean, 4))
    entries = [run.details.get("identity_scores", {}).get(key) for run in group + baseline]
    if not all(entries):  # Release 0.3.1 stored none.
        return statistic
    scores = [IdentityScores(**entry) for entry in entries]
    interval = compute_paired_interval(scores[: len(group)], scores[len(group) :])
    return statistic._replace(difference_interval=interval)


def select_default_metrics(run: StoredRun) -> list[str]:
    """Returns rank-1 by probe set, or else rank-1 and mAP, and rank-1 on each target dataset."""
    metrics, probe_sets = run.results["metrics"], run.details.get("tables", ())
    keys = [f"rank1/{name}" for name in probe_sets] or ["rank1", "rank1_bidirectional", "map"]
    keys += [f"rank1/{name}" for name in run.details.get("targets", ())]
    return [key for key in keys if key in metrics] or [k for k in metrics if k.startswith("rank1/")]


def _describe_protocol(run: StoredRun, others: Sequence[StoredRun]) -> str:
    """Names the test set of `run`, and what else tells its protocol from those of `others`."""
    results = run.results
    parts = [
        results["dataset"] + " (synthetic)" * (results["dataset"] == "walkers"),
        f"{results['scored_people']} {results['scored_on']} identities",
    ]
    keys = dict.fromkeys(find_protocol_difference(run, other) for other in others)
    return ", ".join(parts + [f"{k}={run.protocol[k]}" for k in keys if k and k != "dataset"])


def build_table(
    runs: Sequence[StoredRun], metric_keys: Sequence[str] = (), baseline: Sequence[Path] = ()
) -> Table:
    """Returns a section per protocol, with a row per group of seeds.

    Args:
        metric_keys: Keys of results.json. The default is the headline metrics.
        baseline: Directories of runs in the baseline row. The default is each section's first row.
    """
    available = list(dict.fromkeys(key for run in runs for key in run.results["metrics"]))
    if unknown := [key for key in metric_keys if key not in available]:
        hint = f"; did you mean '{find_nearest_name(unknown[0], available)}'?" if available else "."
        raise UserError(f"--metrics: no run has the metric '{unknown[0]}'{hint}")
    keys = list(dict.fromkeys(metric_keys or itertools.chain(*map(select_default_metrics, runs))))
    protocols = group_by_protocol(runs)
    groups_by_protocol = list(map(group_by_settings, protocols))
    labels = iter(label_groups(list(itertools.chain(*groups_by_protocol))))
    baseline_paths, sections = {path.resolve() for path in baseline}, []
    for members, groups in zip(protocols, groups_by_protocol, strict=True):
        selected = [g for g in groups if baseline_paths & {run.directory.resolve() for run in g}]
        if len(selected) > 1:
            raise UserError(f"--baseline has {len(selected)} different settings, but must have 1.")
        baseline_group, rows = (selected or groups)[0], []
        for group in groups:
            statistics = {
                k: _compare_metric(group, baseline_group, k) for k in keys if _has_metric(group, k)
            }
            rows.append(Row(next(labels), group, group is baseline_group, statistics))
        published = {
            source: {key: metrics[key] for key in keys if key in metrics}
            for run in members
            for source, metrics in run.details["published"].items()
            if metrics.keys() & set(keys)
        }
        description = _describe_protocol(members[0], [others[0] for others in protocols])
        sections.append(Section(description, rows, published))
    return Table(keys, sections)
