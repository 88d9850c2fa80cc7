"""MLAPG (Liao and Li, ICCV 2015): a logistic loss over positive semidefinite metrics."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, PyTree, Scalar

from gait_jax.methods.learner import Learner, Pairs, compute_balanced_weights
from gait_jax.nn.losses import compute_squared_distances
from gait_jax.training.updates import Outcome, Update, Variables

_MAX_CURVATURE = 1e8


def _factor_psd(metric: Array) -> Array:
    """Returns L such that L Lᵀ is the positive semidefinite matrix nearest to `metric`."""
    values, axes = jnp.linalg.eigh(metric)
    return axes * jnp.sqrt(jnp.maximum(values, 0))[None]


def _compute_loss(variables: Variables, pairs: Pairs, key: Array) -> Outcome:
    """Returns Σ β softplus(y (d − μ)), with β = 1 / N± and μ the initial mean distance."""
    probes, gallery, same = map(jnp.asarray, pairs)
    metric = variables["metric"]["params"]
    left, right = probes @ metric, gallery @ metric
    squares = jnp.sum(left * probes, 1)[:, None] + jnp.sum(right * gallery, 1)[None]
    d = squares - 2 * left @ gallery.T
    excess = jnp.where(same, 1, -1) * (d - compute_squared_distances(probes, gallery).mean())
    return Outcome(jnp.sum(compute_balanced_weights(same) * jax.nn.softplus(excess)))


def _init_descent(params: PyTree) -> tuple[Array, Scalar, Scalar]:
    """Returns the lookahead point, the momentum and the curvature."""
    return params["metric"], jnp.float32(1), jnp.float32(2**-8)


def _update_descent(gradient: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
    """Takes a projected Nesterov step, which is halved until a quadratic bound holds."""
    (lookahead, momentum, curvature), value_fn = state, extra["value_fn"]
    value, grad = jax.value_and_grad(lambda metric: value_fn({"metric": metric}))(lookahead)

    def try_step(curvature: Scalar) -> tuple[Scalar, Array]:
        factor = _factor_psd(lookahead - grad / curvature)
        return curvature, factor @ factor.T

    def violates_bound(candidate: tuple[Scalar, Array]) -> Scalar:
        curvature, delta = candidate[0], candidate[1] - lookahead
        bound = value + jnp.sum(delta * (grad + curvature / 2 * delta)) + 1e-6
        return (value_fn({"metric": candidate[1]}) > bound) & (curvature < _MAX_CURVATURE)

    candidate = try_step(curvature)
    curvature, metric = lax.while_loop(violates_bound, lambda t: try_step(2 * t[0]), candidate)
    next_momentum, change = (1 + jnp.sqrt(1 + 4 * momentum**2)) / 2, metric - params["metric"]
    lookahead = metric + (momentum - 1) / next_momentum * change
    return {"metric": change}, (lookahead, next_momentum, curvature)


_OPTIMIZER = optax.GradientTransformationExtraArgs(_init_descent, _update_descent)
MLAPG = Learner(
    start=lambda pairs: {"metric": {"params": jnp.eye(pairs.probes.shape[1])}},
    updates=(Update("metric", ("metric",), _compute_loss, _OPTIMIZER),),
    embed=lambda variables, x: x @ _factor_psd(variables["metric"]["params"]),
)
