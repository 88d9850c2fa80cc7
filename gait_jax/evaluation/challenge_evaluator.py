"""The evaluator of a challenge: local scores, and a submission for the unlabeled probes."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from gait_jax.data.dataset import Dataset
from gait_jax.evaluation.distances import iterate_distance_blocks, lift_features
from gait_jax.evaluation.evaluator import EmbeddedSplit, Evaluation, EvaluationSettings
from gait_jax.evaluation.retrieval_evaluator import evaluate_retrieval

SUBMISSION_NAME = "submission.csv"
_RANK_COUNT = 20


def evaluate_challenge(
    dataset: Dataset, embedded: Sequence[EmbeddedSplit], settings: EvaluationSettings
) -> Evaluation:
    """Scores the labeled sequences. `scored_on` tells these scores from the challenge's."""
    evaluation = evaluate_retrieval(dataset, embedded, settings)
    if embedded[0].split.unlabeled is not None:
        evaluation.summary["scored_on"] = "gallery"
    return evaluation


def format_submission(dataset: Dataset, embedded: EmbeddedSplit) -> str | None:
    """Returns a CSV row per unlabeled probe: the identities of its 20 nearest labeled sequences."""
    split = embedded.split
    if split.unlabeled is None or not len(split.unlabeled):
        return None
    gallery = np.union1d(split.gallery, split.probe_indices)
    identities = np.array([int(dataset.labels[i].person.removesuffix("train")) for i in gallery])
    features = lift_features(*map(embedded.get_features, (split.unlabeled, gallery)))
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(["videoId", *(f"rank{rank + 1}" for rank in range(_RANK_COUNT))])
    for block, distances in iterate_distance_blocks(*features):
        for index, row in zip(split.unlabeled[block], np.asarray(distances), strict=False):
            nearest = np.argpartition(row, range(min(_RANK_COUNT, len(row))))[:_RANK_COUNT]
            writer.writerow([dataset.labels[index].sequence, *identities[nearest]])
    return output.getvalue()
