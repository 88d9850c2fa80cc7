"""Solvers for each block of CDDM's variables, with the other blocks fixed."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve
from jaxtyping import Array, PyTree, Scalar

from gait_jax.methods.cddm.objective import (
    Point,
    compute_distance_gradients,
    compute_objective,
    compute_ridge_gram,
)
from gait_jax.methods.cddm.settings import CddmSettings
from gait_jax.methods.learner import Pairs

_MAX_HALVINGS, _NEWTON_STEPS, _SOLVER_STEPS = 8, 30, 50


def _solve_rows(a: Array, m: Array, r: Array, targets: Array) -> Array:
    """Solves (A + r_i M) z_i = target_i for each row i, by conjugate gradients.

    A⁻¹ is a preconditioner for all rows, and converges in a few steps. That is several times
    faster than diagonalizing A and M together.
    """
    inverse = cho_solve(cho_factor(a), jnp.eye(len(a)))
    return jax.scipy.sparse.linalg.cg(
        lambda z: z @ a + r * (z @ m),
        targets,
        M=lambda z: z @ inverse,
        tol=1e-5,
        maxiter=_SOLVER_STEPS,
    )[0]


def solve_probe_codes(p: Point, pairs: Pairs, s: CddmSettings) -> Array:
    """Returns zp_i = (A + rM)⁻¹(Dᵀxp_i + M Σ_j S_ij zg_j), with r = Σ_j S_ij and M = WᵀW.

    A negative r could make the matrix indefinite, so its term moves to the right-hand side at the
    old code. The result is a descent direction, and the step is halved until J does not increase.
    """
    slope, m = compute_distance_gradients(p, pairs, s), p.metric.T @ p.metric
    r = slope.sum(axis=1, keepdims=True)
    pair_term = slope @ p.gallery_codes - jnp.minimum(r, 0) * p.probe_codes
    targets = pairs.probes @ p.dictionary.T + pair_term @ m
    solution = _solve_rows(compute_ridge_gram(p.dictionary, s), m, jnp.maximum(r, 0), targets)
    direction = solution - p.probe_codes
    initial_loss, min_step = compute_objective(p, pairs, s), 0.5**_MAX_HALVINGS

    def increases_loss(step_size: Scalar) -> Scalar:
        moved = p._replace(probe_codes=p.probe_codes + step_size * direction)
        return (compute_objective(moved, pairs, s) > initial_loss) & (step_size > min_step)

    step_size = lax.while_loop(increases_loss, lambda step_size: step_size / 2, jnp.float32(1))
    return p.probe_codes + jnp.where(step_size > min_step, step_size, 0) * direction


def solve_gallery_codes(p: Point, pairs: Pairs, s: CddmSettings) -> Array:
    """Returns the gallery codes: the probe solution with probes and gallery swapped."""
    swapped = p._replace(
        probe_codes=p.gallery_codes, gallery_codes=p.probe_codes, weights=p.weights.T
    )
    return solve_probe_codes(swapped, Pairs(pairs.gallery, pairs.probes, pairs.same.T), s)


def solve_dictionary_dual(x: Array, codes: Array) -> Array:
    """Returns D = XZᵀ(ZZᵀ + Λ)⁻¹: least squares with ‖D_k‖ ≤ 1 (Lee et al., NeurIPS 2006).

    Λ ≥ 0 maximizes the Lagrange dual, by projected Newton steps. The dual's gradient is
    ‖D_k‖² − 1, and its Hessian is −2 (DᵀD) ⊙ (ZZᵀ + Λ)⁻¹.
    """
    gram, targets, identity = codes.T @ codes, codes.T @ x, jnp.eye(codes.shape[1])
    floor = 1e-7 * jnp.trace(gram) / len(gram)  # An unused atom would leave ZZᵀ singular.

    def evaluate_dual(step: Array, multipliers: Array) -> tuple[Array, ...]:
        inverse = cho_solve(cho_factor(gram + jnp.diag(multipliers + floor)), identity)
        dictionary = inverse @ targets
        gradient = jnp.sum(dictionary**2, axis=1) - 1
        return step, multipliers, inverse, dictionary, gradient, (multipliers > 0) | (gradient > 0)

    def should_continue(state: tuple[Array, ...]) -> Scalar:
        step, *_, gradient, free = state
        return (step < _NEWTON_STEPS) & jnp.any(free & (abs(gradient) > 1e-4))

    def take_newton_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        step, multipliers, inverse, dictionary, gradient, free = state
        hessian = 2 * (dictionary @ dictionary.T) * inverse
        hessian = jnp.where(free[:, None] & free[None], hessian, identity)
        change = cho_solve(cho_factor(hessian), free * gradient)
        return evaluate_dual(step + 1, jnp.maximum(multipliers + change, 0))

    initial_state = evaluate_dual(jnp.int32(0), jnp.zeros(len(gram)))
    dictionary = lax.while_loop(should_continue, take_newton_step, initial_state)[3]
    return dictionary / jnp.maximum(jnp.linalg.norm(dictionary, axis=1, keepdims=True), 1)


def solve_dictionary(p: Point, pairs: Pairs, s: CddmSettings) -> Array:
    x = jnp.concatenate([pairs.probes, pairs.gallery])
    return solve_dictionary_dual(x, jnp.concatenate([p.probe_codes, p.gallery_codes]))


def build_bold_driver(trials: int) -> optax.GradientTransformationExtraArgs:
    """Returns gradient descent whose step, 0.01, grows × 1.2 if accepted, else shrinks × 0.9."""

    def compute_update(gradient: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
        def try_step(_: Array, carry: PyTree) -> PyTree:
            (point, loss, slope), step_size = carry
            moved = optax.tree.add_scale(point, -step_size, slope)
            candidate = (moved, *jax.value_and_grad(extra["value_fn"])(moved))
            improved = candidate[1] < loss
            step_size *= jnp.where(improved, 1.2, 0.9)
            return optax.tree.where(improved, candidate, carry[0]), step_size

        initial_carry = (params, extra["value"], gradient), state
        (point, _, _), step_size = lax.fori_loop(0, trials, try_step, initial_carry)
        return optax.tree.sub(point, params), step_size

    return optax.GradientTransformationExtraArgs(lambda params: jnp.float32(0.01), compute_update)
