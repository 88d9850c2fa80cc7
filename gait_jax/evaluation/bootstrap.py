"""95% confidence intervals from a bootstrap over identities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gait_jax.data.dataset import Dataset


def draw_resample_weights(identity_count: int) -> Int[np.ndarray, "resamples identities"]:
    """Returns each identity's count in each of 1,000 seeded resamples."""
    return np.random.default_rng(0).multinomial(
        identity_count, [1 / identity_count] * identity_count, 1000
    )


def compute_interval(metric_values: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    low, high = np.nanpercentile(metric_values, [2.5, 97.5]).round(2).tolist()
    return low, high


class IdentityScores(NamedTuple):
    """A metric as the weighted mean of one score per identity.

    An evaluator stores `_asdict()` in `details["identity_scores"]`, under the metric's key.
    """

    identities: list[str]
    scores: list[float]
    weights: list[float]

    @classmethod
    def from_probes(
        cls, dataset: Dataset, indices: np.ndarray, scores: np.ndarray, weights: np.ndarray
    ) -> "IdentityScores":
        """Pools the `scores` and `weights` of the probes at the record `indices` by identity."""
        indices, scores, weights = (x[weights > 0] for x in (indices, scores, weights))
        _, firsts, groups = np.unique(dataset.identities[indices], True, True)
        totals = np.bincount(groups, weights)
        return cls(
            [dataset.labels[index].person for index in indices[firsts]],
            (np.bincount(groups, weights * scores) / totals).round(4).tolist(),
            (totals / totals.mean()).round(6).tolist(),
        )

    def compute_interval(self) -> tuple[float, float]:
        counts = draw_resample_weights(len(self.scores))
        totals = counts @ np.multiply(self.weights, self.scores)
        return compute_interval(totals / (counts @ self.weights))


def compute_paired_interval(
    runs: Sequence[IdentityScores], baseline_runs: Sequence[IdentityScores]
) -> tuple[float, float] | None:
    """Returns the interval of the mean of `runs` minus the mean of `baseline_runs`.

    Both are resampled with the same identities. Returns None unless they share their probes.
    """
    identities, _, weights = baseline_runs[0]
    if any((r.identities, r.weights) != (identities, weights) for r in (*runs, *baseline_runs)):
        return None
    scores, baseline = (np.mean([r.scores for r in side], axis=0) for side in (runs, baseline_runs))
    return IdentityScores(identities, (scores - baseline).tolist(), weights).compute_interval()
