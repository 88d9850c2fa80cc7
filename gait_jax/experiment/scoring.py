"""Scores a trained model, and writes results.json, details.json and report.html."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import gait_jax
from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.errors import UserError
from gait_jax.evaluation import challenge_evaluator
from gait_jax.evaluation.conditions_evaluator import evaluate_conditions
from gait_jax.evaluation.cross_view_evaluator import evaluate_cross_view
from gait_jax.evaluation.evaluator import EmbeddedSplit, Evaluation, Evaluator, MatchingRule
from gait_jax.evaluation.retrieval_evaluator import evaluate_retrieval
from gait_jax.evaluation.verification import compare_entries, fit_calibration
from gait_jax.experiment import diagnostics, leakage
from gait_jax.methods.method import Embedding
from gait_jax.model.trained import Model
from gait_jax.reporting import pages, thumbnails
from gait_jax.storage import serialize_json, write_file, write_json
from gait_jax.training import hosts

_log = logging.getLogger(__name__)
_EVALUATORS: dict[str, Evaluator] = {
    "cross_view": evaluate_cross_view,
    "retrieval": evaluate_retrieval,
    "conditions": evaluate_conditions,
    "challenge": challenge_evaluator.evaluate_challenge,
}
_BASELINE_NAME, _BASELINE = "raw_gei", Embedding(lambda variables, inputs: inputs)


def _create_rule(model: Model, data: SplitDataset, embedding: Embedding) -> MatchingRule:
    def bind(function: Callable[..., Any]) -> Callable[..., np.ndarray]:
        return partial(model.apply_to_records, model.compile_embedding(function, embedding), data)

    return MatchingRule(
        bind(embedding.embed), embedding.embed_at_view and bind(embedding.embed_at_view)
    )


def embed_splits(model: Model, data: SplitDataset, splits: Sequence[Split]) -> list[EmbeddedSplit]:
    """Embeds each test record once. The method's other matching rules are computed on demand."""
    embeddings, dataset, origin = model.method.embeddings, data.dataset, model.origin
    converts_views = any(embedding.embed_at_view for embedding in embeddings.values())
    if converts_views and dataset.view_names != origin.views:
        raise UserError(
            f"This model converts between the views {', '.join(origin.views)}, but the data's "
            f"views are {', '.join(dataset.view_names) or 'unknown'}. They must be the same."
        )
    test_indices = data._replace(splits=list(splits)).test_indices
    features = model.embed_records(data, test_indices)

    def get_features(indices: np.ndarray) -> np.ndarray:
        return features[test_indices.searchsorted(indices)]

    rules = {
        name: MatchingRule(get_features)
        if embedding is model.embedding
        else _create_rule(model, data, embedding)
        for name, embedding in embeddings.items()
    }
    if model.config.evaluation.baseline and (input_spec := model.input_spec.get_baseline()):
        baseline_model = replace(model, variables={}, input_spec=input_spec)
        rules.setdefault(_BASELINE_NAME, _create_rule(baseline_model, data, _BASELINE))
    return [EmbeddedSplit(split, get_features, rules) for split in splits]


def evaluate_splits(
    model: Model, data: SplitDataset, embedded: Sequence[EmbeddedSplit]
) -> Evaluation:
    return _EVALUATORS[data.evaluator](data.dataset, embedded, model.config.evaluation)


def _add_target_metrics(
    evaluation: Evaluation, model: Model, targets: Sequence[SplitDataset]
) -> None:
    by_name = {t.name: evaluate_splits(model, t, embed_splits(model, t, t.splits)) for t in targets}
    for key in ("rank1", "map") if targets else ():
        for name, target in by_name.items():
            for metric in (key, f"{key}_reverse", f"{key}_bidirectional"):
                if metric in target.metrics:
                    evaluation.metrics[f"{metric}/{name}"] = target.metrics[metric]
                    evaluation.intervals[f"{metric}/{name}"] = target.intervals[metric]
        mean = fmean(target.metrics[key] for target in by_name.values())
        evaluation.metrics[f"{key}/mean"] = round(mean, 2)
    evaluation.details["targets"] = list(by_name)


def _add_verification(evaluation: Evaluation, step: int) -> None:
    comparisons = compare_entries(evaluation.probes, evaluation.gallery)
    if len(comparisons.genuine) and len(comparisons.impostor):
        evaluation.metrics["eer"] = round(comparisons.compute_equal_error_rate(), 2)
        evaluation.details["roc"] = comparisons.compute_roc()
    if calibration := fit_calibration(evaluation.gallery):
        evaluation.details["calibration"] = calibration._asdict() | {"step": step}


def _create_run(model: Model, data: SplitDataset, evaluation: Evaluation) -> pages.Run:
    config, progress = model.config, model.progress
    is_unverified = leakage.has_unknown_training_data(model.origin)
    results = {
        "config": model.origin.name,
        "dataset": data.name,
        "metrics": evaluation.metrics,
        "intervals": evaluation.intervals,
        "scored_on": "holdout" if config.data.holdout or config.data.pairs else "test",
        **({"training_identities": "unknown"} if is_unverified else {}),
        **evaluation.summary,
        "overrides": model.origin.overrides,
        **({"started_from": Path(config.start_from).name} if config.start_from else {}),
        "steps": progress.step,
        "resumed_from": progress.resumed_from,
        "train_seconds": round(progress.train_seconds, 1),
        "cpu_seconds": round(progress.cpu_seconds, 1),
        "device": progress.device,
        "seed": config.seed,
        "version": gait_jax.__version__,
    }
    details = evaluation.details | {
        "curves": progress.curves,
        "published": config.published,
        "problems": [entry._asdict() for entry in data.dataset.skipped],
    }
    return pages.Run(json.loads(serialize_json(results)), json.loads(serialize_json(details)))


def score_model(
    model: Model,
    data: SplitDataset,
    embedded: Sequence[EmbeddedSplit],
    targets: Sequence[SplitDataset],
    output_directory: Path,
) -> dict[str, Any]:
    """Scores the `embedded` splits of `data`, and `targets`. Returns results.json's contents."""
    evaluation = evaluate_splits(model, data, embedded)
    _add_target_metrics(evaluation, model, targets)
    evaluation.metrics.update(diagnostics.compute_pixel_errors(model, data))
    _add_verification(evaluation, model.progress.step)
    run = _create_run(model, data, evaluation)
    if hosts.is_primary_host():
        examples = thumbnails.render_examples(data.dataset, evaluation.examples)
        sheets = diagnostics.draw_report_sheets(model, data)
        if submission := challenge_evaluator.format_submission(data.dataset, embedded[0]):
            write_file(path := output_directory / challenge_evaluator.SUBMISSION_NAME, submission)
            _log.info("Submission for %d probes: %s", submission.count("\n") - 1, path)
        write_json(output_directory / "details.json", run.details)
        page = pages.render_report(run, examples, sheets)
        write_file(output_directory / "report.html", page)
        write_json(output_directory / "results.json", run.results)  # It marks a run as finished.
        _log.info("Report: %s", output_directory / "report.html")
    return run.results
