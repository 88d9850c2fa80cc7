"""The interface of an evaluator: embeddings of splits -> metrics and report data."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gait_jax.data.dataset import Dataset, Split
from gait_jax.evaluation.verification import Entries
from gait_jax.settings import Settings

Embed = Callable[..., np.ndarray]  # Record indices -> features of shape (records, parts, dim).
_MAX_FAILURES = 12  # Per condition.


class EvaluationSettings(Settings):
    """The `evaluation` keys of a config.

    Attributes:
        baseline: Also scores the raw GEIs, as `rank1/<probes>_raw_gei`.
        probe_views: Angles whose probes get a separate mean, as `rank1/nm_54_90_126`.
        rerank: k-reciprocal re-ranking, for retrieval. The other keys are for cross-view scoring.
    """

    baseline: bool = True
    probe_views: tuple[int, ...] = ()
    rerank: bool = False


class MatchingRule(NamedTuple):
    """`embed_at_view` also takes view indices, and embeds the probes once per gallery view."""

    embed: Embed
    embed_at_view: Embed | None = None


class EmbeddedSplit(NamedTuple):
    """`get_features` is the model's embedding. The first of `rules` gives the headline metrics."""

    split: Split
    get_features: Embed
    rules: Mapping[str, MatchingRule]


class Example(NamedTuple):
    """A record in the report. A row that starts with a `failed_probe` is listed as a failure."""

    record_index: int
    outcome: Literal["probe", "failed_probe", "true_match", "false_match"]
    caption: str = ""


def select_failures(errors: np.ndarray, views: np.ndarray) -> np.ndarray:
    """Returns the positions of the largest positive `errors`, ordered by view.

    Every view contributes its worst probe before any view contributes a second one.
    """
    order = np.lexsort((-errors, views))
    order = order[errors[order] > 0]
    rank_in_view = np.arange(len(order)) - views[order].searchsorted(views[order])
    return order[np.sort(np.lexsort((-errors[order], rank_in_view))[:_MAX_FAILURES])]


class Evaluation(NamedTuple):
    """An evaluator's result.

    Attributes:
        metrics, intervals: Percentages, and their 95% intervals.
        summary, details: Further entries of results.json and of details.json.
        probes, gallery: The first split's features, for verification error rates.
        examples: By probe set, rows of a probe followed by gallery records.
    """

    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    summary: dict[str, Any]
    details: dict[str, Any]
    probes: Entries
    gallery: Entries
    examples: dict[str, list[list[Example]]]


def compute_test_digest(dataset: Dataset, embedded: Sequence[EmbeddedSplit]) -> str:
    """Identifies the data and its probes and galleries, as `details["test_digest"]`."""
    indices = [
        [x.tolist() for x in (split.gallery, *split.probes.values())] for split, *_ in embedded
    ]
    return hashlib.sha256(repr((dataset.digest, indices)).encode()).hexdigest()[:16]


Evaluator = Callable[[Dataset, Sequence[EmbeddedSplit], EvaluationSettings], Evaluation]
