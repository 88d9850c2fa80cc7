"""Capsules and routing by agreement (Sabour, Frosst and Hinton, NeurIPS 2017)."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gait_jax.nn.cpu.primitives import apply_optimization_barrier, multiply_matrices
from gait_jax.nn.layers import compute_norm


@jax.jit
def squash_capsules(s: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    """Returns s ‖s‖ / (1 + ‖s‖²), which preserves the direction and maps the norm into [0, 1).

    >>> print(squash_capsules(jnp.array([0.0, 1.0])))
    [0.  0.5]
    """
    norm = compute_norm(s)[..., None]
    return s * (norm / (1 + norm**2))


def _route_by_agreement(
    sum_predictions: Callable[[Array], Array],
    compute_agreement: Callable[[Array], Array],
    logits: Float[Array, "batch outputs inputs"],
    routing_iterations: int,
    compute_couplings: Callable[..., Array] = jax.nn.softmax,
) -> Array:
    # Equals the softmax of zeros, which XLA takes seconds to constant-fold.
    capsules = squash_capsules(sum_predictions(jnp.full_like(logits, 1 / logits.shape[1])))
    for _ in range(routing_iterations - 1):
        logits += compute_agreement(capsules)
        capsules = squash_capsules(sum_predictions(compute_couplings(logits, axis=1)))
    return capsules


@jax.jit(static_argnames="routing_iterations")
def apply_shared_routing(
    u: Float[Array, "batch inputs in_dim"],
    w: Float[Array, "outputs dim in_dim"],
    routing_iterations: int,
) -> Float[Array, "batch outputs dim"]:
    """Routes `u` with one matrix per output capsule, shared by all inputs.

    v_i = squash(W_i Σ_j c_ij u_j) and b_ij += (W_iᵀ v_i) · u_j. This evaluation order never
    materializes the predictions W_i u_j.
    """
    u = apply_optimization_barrier(u)  # The larger operand, which is never transposed.

    def sum_predictions(c: Array) -> Array:
        return jnp.einsum("bie,ide->bid", multiply_matrices(apply_optimization_barrier(c), u), w)

    def compute_agreement(v: Array) -> Array:
        projected = apply_optimization_barrier(jnp.einsum("bid,ide->bei", v, w))
        return apply_optimization_barrier(multiply_matrices(u, projected)).mT

    logits = jnp.zeros((len(u), len(w), u.shape[1]), u.dtype)
    return _route_by_agreement(sum_predictions, compute_agreement, logits, routing_iterations)


def compute_msoftmax(logits: Array, axis: int, linear_weight: float) -> Array:
    """Returns (1 − w) softmax(b) + w t / Σt, where w = `linear_weight` and t = b − min b + 1.

    >>> print(compute_msoftmax(jnp.array([1.0, 2.0, 3.0]), 0, 0.1).round(3))  # doctest: +ELLIPSIS
    [0.098... 0.254... 0.649...]
    """
    shifted = logits - logits.min(axis, keepdims=True) + 1
    proportions = shifted / shifted.sum(axis, keepdims=True)
    return (1 - linear_weight) * jax.nn.softmax(logits, axis) + linear_weight * proportions


@jax.jit(static_argnames=("routing_iterations", "linear_weight"))
def apply_unshared_routing(
    u: Float[Array, "batch inputs in_dim"],
    w: Float[Array, "inputs outputs dim in_dim"],
    routing_iterations: int,
    linear_weight: float = 0.0,
) -> Float[Array, "batch outputs dim"]:
    """Applies CapsNet's routing, with one matrix per pair of input and output capsules.

    `linear_weight` is the weight of the linear term in `compute_msoftmax`'s couplings.
    """
    if routing_iterations == 1:  # The couplings are equal, so this is one linear map.
        matrix = apply_optimization_barrier(w.transpose(0, 3, 1, 2).reshape(u[0].size, -1))
        sums = (u.reshape(len(u), -1) @ matrix).reshape(len(u), *w.shape[1:3])
        return squash_capsules(sums / w.shape[1])
    predictions = jnp.einsum("bje,jide->bijd", u, w)
    return _route_by_agreement(
        lambda c: jnp.einsum("bij,bijd->bid", c, predictions),
        lambda v: jnp.einsum("bid,bijd->bij", v, predictions),
        jnp.zeros(predictions.shape[:3], u.dtype),
        routing_iterations,
        partial(compute_msoftmax, linear_weight=linear_weight) if linear_weight else jax.nn.softmax,
    )
