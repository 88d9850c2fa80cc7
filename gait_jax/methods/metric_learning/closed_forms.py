"""Baselines with a closed form. Each returns a matrix L, and compares x L by Euclidean distance.

They run in float64, since they invert covariances that are close to singular.
"""

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh
from scipy.spatial.distance import pdist, squareform

from gait_jax.methods.learner import Pairs

Projection = Float[np.ndarray, "dim _kept"]
_NEIGHBOR_RANK = 7  # Its distance is the local scale (Zelnik-Manor and Perona, 2004).


def compute_scatter(
    a: np.ndarray, b: np.ndarray, weights: np.ndarray
) -> Float[np.ndarray, "dim dim"]:
    """Returns Σ_ij w_ij (a_i − b_j)(a_i − b_j)ᵀ, without materializing the differences."""
    residual_a = weights.sum(axis=1)[:, None] * a - weights @ b
    residual_b = weights.sum(axis=0)[:, None] * b - weights.T @ a
    return a.T @ residual_a + b.T @ residual_b


def _compute_covariances(pairs: Pairs) -> list[np.ndarray]:
    """Returns Σ_I and Σ_E, the covariances of positive and negative pairs' differences."""
    probes, gallery, same = map(np.asarray, pairs)
    return [compute_scatter(probes, gallery, mask / mask.sum()) for mask in (same, ~same)]


def fit_xqda(pairs: Pairs, ridge: float) -> Projection:
    """Fits M = Σ_I⁻¹ − Σ_E⁻¹ in the subspace where Σ_E exceeds Σ_I (Liao et al., CVPR 2015)."""
    intra, extra = _compute_covariances(pairs)
    ratios, axes = eigh(extra, intra + ridge * np.eye(len(intra)))
    return axes[:, ratios > 1] * np.sqrt(1 - 1 / ratios[ratios > 1])


def fit_kissme(pairs: Pairs, dimensions: int) -> Projection:
    """Fits Σ_I⁻¹ − Σ_E⁻¹ after PCA, clipped to be semidefinite (Köstinger et al., CVPR 2012)."""
    covariances = _compute_covariances(pairs)
    intra, extra = (np.linalg.pinv(c[:dimensions, :dimensions]) for c in covariances)
    values, axes = eigh(intra - extra)
    return np.eye(pairs.probes.shape[1], len(axes)) @ (axes * np.sqrt(np.maximum(values, 0)))


def _concatenate_pairs(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Returns all probe and gallery features, and their same-identity mask."""
    same = np.asarray(pairs.same, float)
    is_match = np.block([[same @ same.T, same], [same.T, same.T @ same]]) > 0
    np.fill_diagonal(is_match, True)
    return np.concatenate([pairs.probes, pairs.gallery]), is_match


def fit_lfda(pairs: Pairs, ridge: float, dimensions: int) -> Projection:
    """Fits local Fisher analysis (Sugiyama, 2007), or Xiong et al.'s KLFDA on RBF coordinates."""
    x, is_match = _concatenate_pairs(pairs)
    squared = squareform(pdist(x, "sqeuclidean"))
    scale = np.sqrt(np.sort(squared, axis=1)[:, min(_NEIGHBOR_RANK, len(x) - 1)]) + 1e-12
    affinity = np.exp(-squared / np.outer(scale, scale))
    within = is_match * affinity / is_match.sum(axis=1, keepdims=True)
    between = np.where(is_match, affinity / len(x) - within, 1 / len(x))
    intra, extra = (compute_scatter(x, x, weights / len(x)) for weights in (within, between))
    ratios, axes = eigh(extra, intra + ridge * np.eye(len(intra)))
    return (axes * np.sqrt(np.maximum(ratios, 0)))[:, -dimensions:]


def fit_nfst(pairs: Pairs) -> Projection:
    """Fits the null space of the within-identity scatter (Zhang et al., CVPR 2016)."""
    x, is_match = _concatenate_pairs(pairs)
    eigenvalues, axes = eigh(compute_scatter(x, x, is_match / is_match.sum(axis=1, keepdims=True)))
    return axes[:, eigenvalues < 1e-9 * eigenvalues.max()]
