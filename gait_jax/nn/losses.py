"""Losses that methods share."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Scalar

from gait_jax.nn.layers import reduce_max, whole_batch


def compute_squared_distances(
    a: Float[Array, "m dim"], b: Float[Array, "n dim"]
) -> Float[Array, "m n"]:
    products = jnp.matmul(a, b.T, precision="highest")
    return jnp.sum(a * a, axis=1)[:, None] + jnp.sum(b * b, axis=1)[None] - 2 * products


def compute_distances(a: Float[Array, "m dim"], b: Float[Array, "n dim"]) -> Float[Array, "m n"]:
    """Returns the Euclidean distances between rows of `a` and `b`, with a finite gradient at 0."""
    return jnp.sqrt(jnp.maximum(compute_squared_distances(a, b), 0) + 1e-6)


@jax.jit(static_argnames=("walks", "margin"))
def triplet_loss(features: Float[Array, "batch dim"], walks: int, margin: float) -> Scalar:
    """Returns the mean of [d(a, p) − d(a, n) + margin]₊ over the triplets with nonzero loss.

    The batch has `walks` consecutive examples per identity, so an anchor's positives are in one
    diagonal block, and the triplet count is batch² × walks instead of batch³.
    """
    indices = jnp.arange(len(features))
    identities = indices // walks
    d = compute_distances(features, features)
    offsets = (indices[:, None] + jnp.arange(1, walks)[None]) % walks
    positive = jnp.take_along_axis(d, identities[:, None] * walks + offsets, axis=1)
    negative = jnp.where(identities[:, None] == identities[None], jnp.inf, d)
    terms = jax.nn.relu(positive[:, :, None] - negative[:, None] + margin)
    return terms.sum() / jnp.maximum(jnp.count_nonzero(terms), 1)


def _average_over_parts(loss: Callable[..., Scalar], features: Array, *arguments: Any) -> Scalar:
    return jax.vmap(lambda part: loss(part, *arguments), 1)(whole_batch(features)).mean()


def compute_part_triplet_loss(
    features: Float[Array, "shard parts dim"], per_identity: int, margin: float
) -> Scalar:
    """Returns the triplet loss over the global batch, averaged over parts."""
    return _average_over_parts(triplet_loss, features, per_identity, margin)


@jax.jit(static_argnames=("per_identity", "temperature"))
def compute_contrastive_loss(
    features: Float[Array, "batch dim"], per_identity: int, temperature: float
) -> Scalar:
    """Returns the mean of −log(e^s(a, p) / (e^s(a, p) + Σ_n e^s(a, n))), s = cosine / temperature.

    `features` has `per_identity` consecutive examples per identity.
    """
    return optax.losses.ntxent(features, jnp.arange(len(features)) // per_identity, temperature)


def compute_part_contrastive_loss(
    features: Float[Array, "shard parts dim"], per_identity: int, temperature: float
) -> Scalar:
    """Returns the contrastive loss over the global batch, averaged over parts."""
    return _average_over_parts(compute_contrastive_loss, features, per_identity, temperature)


@jax.jit
def compute_margin_loss(
    norms: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Scalar:
    """Returns the batch mean of Σ_k T_k [0.9 − ‖v_k‖]₊² + 0.5 (1 − T_k) [‖v_k‖ − 0.1]₊²."""
    is_target = labels[:, None] == jnp.arange(norms.shape[1])[None]
    shortfall, excess = jax.nn.relu(0.9 - norms), jax.nn.relu(norms - 0.1)
    return jnp.where(is_target, shortfall**2, 0.5 * excess**2).sum(axis=1).mean()


def compute_cross_entropy(
    logits: Float[Array, "batch parts identities"],
    identities: Int[Array, " batch"],
    smoothing: float = 0.0,
) -> Scalar:
    """Returns the cross-entropy with label `smoothing`, averaged over examples and parts."""
    targets = optax.smooth_labels(jax.nn.one_hot(identities, logits.shape[-1]), smoothing)
    return optax.losses.softmax_cross_entropy(logits, targets[:, None]).mean()


@jax.jit
def compute_cosine_softmax_loss(
    cosines: Float[Array, "batch parts identities"], identities: Int[Array, " batch"]
) -> Scalar:
    """Returns the cross-entropy of the logits 16 × `cosines`, with label smoothing of 0.1."""
    return compute_cross_entropy(16 * cosines, identities, smoothing=0.1)


@jax.jit(static_argnames="margin")
def compute_hard_triplet_loss(
    anchors: Float[Array, "batch dim"],
    candidates: Float[Array, "batch dim"],
    identities: Int[Array, " batch"],
    margin: float,
) -> Scalar:
    """Returns the mean of [max_p d(a, p) − min_n d(a, n) + margin]₊, with p, n in `candidates`."""
    d, is_match = compute_distances(anchors, candidates), identities[:, None] == identities[None]
    farthest = reduce_max(jnp.where(is_match, d, 0), 1)
    nearest = -reduce_max(jnp.where(is_match, -jnp.inf, -d), 1)
    return jax.nn.relu(farthest - nearest + margin).mean()
