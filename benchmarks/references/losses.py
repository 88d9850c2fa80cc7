"""Shared losses. Features are (batch, parts, dim)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.references.layers import PartNorm, normalize_l2


def _compute_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist")


def compute_triplet_loss(
    features: Tensor, per_identity: int, margin: float, include_anchor: bool = False
) -> Tensor:
    """Returns the mean nonzero triplet loss, with `per_identity` consecutive rows per identity."""
    parts, rows = features.transpose(0, 1), torch.arange(len(features), device=features.device)
    identity, d = rows // per_identity, _compute_distances(parts, parts)
    offsets = rows[0 if include_anchor else 1 : per_identity]
    positive_indices = identity[:, None] * per_identity + (rows[:, None] + offsets) % per_identity
    positive = d.gather(2, positive_indices.expand(len(parts), -1, -1)) + margin
    negative = d.masked_fill(identity[:, None] == identity, torch.inf)
    terms = (positive[..., None] - negative[:, :, None]).relu_().flatten(1)
    return (terms.sum(1) / terms.detach().sign().sum(1).clamp(min=1)).mean()


def compute_contrastive_loss(features: Tensor, per_identity: int, temperature: float) -> Tensor:
    parts, rows = features.transpose(0, 1), torch.arange(len(features), device=features.device)
    same, scores = (
        rows[:, None] // per_identity == rows // per_identity,
        parts @ parts.mT / temperature,
    )
    others = scores.masked_fill(same, -torch.inf).logsumexp(2, keepdim=True)
    terms = functional.softplus(others - scores) * (same & (rows[:, None] != rows))
    return terms.mean() * len(rows) / (per_identity - 1)


def compute_hard_triplet_loss(
    anchors: Tensor, others: Tensor, identities: Tensor, margin: float
) -> Tensor:
    d, same = _compute_distances(anchors, others), identities[:, None] == identities
    return ((d * same).amax(1) - d.masked_fill(same, torch.inf).amin(1) + margin).relu().mean()


def compute_margin_loss(lengths: Tensor, labels: Tensor) -> Tensor:
    present = labels[:, None] == torch.arange(lengths.shape[1], device=labels.device)
    terms = torch.where(present, (0.9 - lengths).relu() ** 2, 0.5 * (lengths - 0.1).relu() ** 2)
    return terms.sum(1).mean()


def compute_cross_entropy(logits: Tensor, identities: Tensor, smoothing: float = 0.0) -> Tensor:
    labels = identities.repeat(logits.shape[1])
    logits = logits.transpose(0, 1).flatten(0, 1)  # The order that a product for each part gives.
    return functional.cross_entropy(logits, labels, label_smoothing=smoothing)


class CosineSoftmax(nn.Module):
    """The loss of each part's cosines with each identity, after a batch norm."""

    def __init__(self, parts: int, dim: int, identities: int) -> None:
        super().__init__()
        self.norm = PartNorm(parts * dim)
        self.centres = nn.Parameter(torch.empty(parts, identities, dim))

    def forward(self, features: Tensor, identities: Tensor) -> Tensor:
        logits = (16 * normalize_l2(self.norm(features))).transpose(0, 1) @ normalize_l2(
            self.centres
        ).mT
        return compute_cross_entropy(logits.transpose(0, 1), identities, smoothing=0.1)
