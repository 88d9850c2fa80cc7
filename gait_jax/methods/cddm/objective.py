"""CDDM's objective. Samples, codes and atoms are rows, so DZ is `codes @ dictionary`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from gait_jax.methods.cddm.settings import CddmSettings
from gait_jax.methods.learner import Pairs, compute_balanced_weights
from gait_jax.nn.losses import compute_squared_distances

PairMatrix = Float[Array, "probes gallery"]


class Point(NamedTuple):
    """Zp, Zg, D, W, β, and μ."""

    probe_codes: Float[Array, "probes atoms"]
    gallery_codes: Float[Array, "gallery atoms"]
    dictionary: Float[Array, "atoms dim"]
    metric: Float[Array, "atoms atoms"]
    weights: PairMatrix
    scale: Scalar


def compute_ridge_gram(dictionary: Array, s: CddmSettings) -> Float[Array, "atoms atoms"]:
    """Returns A = DᵀD + λ₁I."""
    return dictionary @ dictionary.T + s.code_ridge * jnp.eye(len(dictionary))


def encode_features(x: Array, dictionary: Array, s: CddmSettings) -> Array:
    """Returns z = A⁻¹Dᵀx, which minimizes the unsupervised terms."""
    gram = compute_ridge_gram(dictionary, s)
    return jax.scipy.linalg.solve(gram, dictionary @ x.T, assume_a="pos").T


def compute_relative_distances(p: Point) -> PairMatrix:
    """Returns d_ij / μ, where d_ij = ‖W(zp_i − zg_j)‖²."""
    probes, gallery = p.probe_codes @ p.metric.T, p.gallery_codes @ p.metric.T
    return compute_squared_distances(probes, gallery) / p.scale


def _compute_violations(p: Point, pairs: Pairs, s: CddmSettings) -> PairMatrix:
    """Returns κ u_ij, where u_ij = γ + y_ij (d_ij / μ − 1)."""
    signs = jnp.where(pairs.same, 1, -1)
    return s.sharpness * (s.margin + signs * (compute_relative_distances(p) - 1))


def compute_objective(p: Point, pairs: Pairs, s: CddmSettings) -> Scalar:
    """Returns J = ‖X − DZ‖² + λ₁‖Z‖² + λ₀ Σ β_ij softplus(κ u_ij) / κ + (λ₂ / m) ‖W − I‖²."""
    x = jnp.concatenate([pairs.probes, pairs.gallery])
    codes = jnp.concatenate([p.probe_codes, p.gallery_codes])
    coding = jnp.sum((x - codes @ p.dictionary) ** 2) + s.code_ridge * jnp.sum(codes**2)
    return coding + compute_metric_terms(p, pairs, s)


def compute_metric_terms(p: Point, pairs: Pairs, s: CddmSettings) -> Scalar:
    """Returns the two terms of J that depend on W."""
    hinges = jnp.sum(p.weights * jax.nn.softplus(_compute_violations(p, pairs, s))) / s.sharpness
    regularizer = jnp.sum((p.metric - jnp.eye(len(p.metric))) ** 2) / len(p.metric)
    return s.pair_weight * hinges + s.metric_ridge * regularizer


def compute_distance_gradients(p: Point, pairs: Pairs, s: CddmSettings) -> PairMatrix:
    """Returns S_ij = ∂J / ∂d_ij = (λ₀ / μ) β_ij y_ij σ(κ u_ij)."""
    signed = jnp.where(pairs.same, p.weights, -p.weights)
    return s.pair_weight / p.scale * signed * jax.nn.sigmoid(_compute_violations(p, pairs, s))


def compute_pair_weights(p: Point, pairs: Pairs, s: CddmSettings) -> PairMatrix:
    """Returns β. A negative's weight decays to 0 over μ beyond the probe's farthest positive."""
    same = jnp.asarray(pairs.same)
    if s.pair_weights == "equal":
        return jnp.full(same.shape, 2 / same.size)
    if s.pair_weights == "balanced":
        return compute_balanced_weights(same)
    d = compute_relative_distances(p)
    farthest = jnp.where(same, d, 0).max(axis=1, keepdims=True)
    hardness = jnp.where(same, 0, jnp.clip(1 - (d - farthest), 0, 1))
    return jnp.where(same, 1 / same.sum(), hardness / jnp.maximum(hardness.sum(), same.sum()))
