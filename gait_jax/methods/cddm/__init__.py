"""CDDM (Lu, Dong, Zhong and Gong): a cross-view dictionary with a metric on its codes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from gait_jax.methods.cddm import objective, solvers
from gait_jax.methods.cddm.objective import Point
from gait_jax.methods.cddm.settings import CddmSettings as Settings
from gait_jax.methods.learner import Learner, Pairs
from gait_jax.nn.losses import compute_squared_distances
from gait_jax.training.updates import Outcome, Update, Variables


def _unpack_point(variables: Variables) -> Point:
    return Point(*(variables[name]["params"] for name in Point._fields))


def _build_exact_update(
    block: str, solve: Callable[[Point, Pairs, Settings], Array], s: Settings
) -> Update:
    """Returns an update that sets `block` to the result of `solve`."""

    def compute_update(gradient: PyTree, state: Any, params: PyTree = None, **extra: Any) -> Any:
        solution = solve(_unpack_point(extra["variables"]), extra["batch"], s)
        return {block: solution - params[block]}, state

    def compute_loss(variables: Variables, pairs: Pairs, key: Array) -> Outcome:
        return Outcome(objective.compute_objective(_unpack_point(variables), pairs, s))

    solver = optax.GradientTransformationExtraArgs(optax.init_empty_state, compute_update)
    return Update(block, (block,), compute_loss, solver)


def build(s: Settings) -> Learner:
    @jax.jit
    def init_variables(pairs: Pairs) -> Variables:
        # The coordinates are principal components, and the first m axes minimize J's first terms.
        dim = pairs.probes.shape[1]
        dictionary = jnp.eye(min(s.atoms, dim), dim)
        codes = [objective.encode_features(jnp.asarray(x), dictionary, s) for x in pairs[:2]]
        weights = jnp.zeros(pairs.same.shape)
        scale = s.threshold * compute_squared_distances(*codes).mean()
        point = Point(codes[0], codes[1], dictionary, jnp.eye(len(dictionary)), weights, scale)
        return {name: {"params": value} for name, value in point._asdict().items()}

    def compute_metric_loss(variables: Variables, pairs: Pairs, key: Array) -> Outcome:
        # In float32, the far larger constant terms would hide a small decrease.
        return Outcome(objective.compute_metric_terms(_unpack_point(variables), pairs, s))

    def embed_features(variables: Variables, x: Array) -> Array:
        point = _unpack_point(variables)
        return objective.encode_features(x, point.dictionary, s) @ point.metric.T

    bold_driver = solvers.build_bold_driver(s.metric_trials)
    updates = (
        _build_exact_update("weights", objective.compute_pair_weights, s),
        _build_exact_update("probe_codes", solvers.solve_probe_codes, s),
        _build_exact_update("gallery_codes", solvers.solve_gallery_codes, s),
        _build_exact_update("dictionary", solvers.solve_dictionary, s),
        Update("metric", ("metric",), compute_metric_loss, bold_driver),
    )
    return Learner(init_variables, updates, embed_features)
