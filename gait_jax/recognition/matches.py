"""Nearest-identity search and its results."""

import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from gait_jax.data import silhouettes
from gait_jax.errors import UserError
from gait_jax.evaluation.verification import compute_distances
from gait_jax.recognition.decision import REASONS

if TYPE_CHECKING:
    from gait_jax.recognition.inputs import Observation

Neighbor = tuple[float, str, int]  # Distance, name and row ID of an identity's nearest entry.
EntryBatch = tuple[list[int], list[str], np.ndarray]  # Row IDs, names and features.
OnError = Callable[[UserError], None]  # Receives the error of each input that is skipped.


def raise_error(error: UserError) -> None:
    raise error


class Candidate(NamedTuple):
    name: str
    distance: float
    thumbnail: bytes


class Match(NamedTuple):
    input: str
    thumbnail: bytes
    threshold: float
    candidates: list[Candidate]
    reason: str | None  # A key of REASONS, or None if the nearest candidate is accepted.

    @property
    def name(self) -> str | None:
        return None if self.reason else self.candidates[0].name

    @property
    def explanation(self) -> str:
        return REASONS[self.reason] if self.reason else ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "input": self.input,
            "name": self.name,
            "reason": self.reason,
            "threshold": self.threshold,
            "candidates": [
                {"name": candidate.name, "distance": candidate.distance}
                for candidate in self.candidates
            ],
        }


def create_thumbnail(observation: "Observation") -> bytes:
    """Returns a JPEG of the image in `observation`, or of its sequence's GEI."""
    content, buffer = observation.content, io.BytesIO()
    if isinstance(content, Image.Image):
        content.resize((48, 112)).save(buffer, "jpeg")
    else:
        Image.fromarray(silhouettes.compute_template(content)[:, 8:-8]).save(buffer, "jpeg")
    return buffer.getvalue()


def _select_first_per_name(neighbors: Iterable[Neighbor], max_count: int) -> list[Neighbor]:
    neighbors_by_name: dict[str, Neighbor] = {}
    for neighbor in neighbors:
        neighbors_by_name.setdefault(neighbor[1], neighbor)
        if len(neighbors_by_name) == max_count:
            break
    return list(neighbors_by_name.values())


def find_nearest_identities(
    probes: np.ndarray, batches: Iterable[EntryBatch], top_k: int
) -> list[list[Neighbor]]:
    """Returns the `top_k` nearest identities in `batches` for each probe, nearest first."""
    rankings: list[list[Neighbor]] = [[] for _ in probes]
    for row_ids, names, features in batches:
        for ranking, distances in zip(rankings, compute_distances(probes, features), strict=True):
            max_distance = ranking[-1][0] if len(ranking) == top_k else np.inf
            indices = np.flatnonzero(distances < max_distance)
            indices = indices[np.argsort(distances[indices])]
            neighbors = ((float(distances[i]), names[i], row_ids[i]) for i in indices)
            merged = sorted(ranking + _select_first_per_name(neighbors, top_k))
            ranking[:] = _select_first_per_name(merged, top_k)
    return rankings
