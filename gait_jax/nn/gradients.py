"""Routing of gradients through a shared forward pass."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PyTree


def apply_with_split_gradients(
    function: Callable[[PyTree, PyTree], PyTree], variables: PyTree, inputs: PyTree
) -> tuple[PyTree, PyTree]:
    """Returns `function(variables, inputs)` twice, from one forward pass.

    The gradient of the first copy reaches only `inputs`, and that of the second only `variables`.
    """

    @jax.custom_vjp
    def apply(variables: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
        outputs = function(variables, inputs)
        return outputs, outputs

    def apply_forward(variables: PyTree, inputs: PyTree) -> tuple[tuple[PyTree, PyTree], Any]:
        outputs, pullback = jax.vjp(function, variables, inputs)
        return (outputs, outputs), pullback

    def apply_backward(pullback: Any, gradients: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        return pullback(gradients[1])[0], pullback(gradients[0])[1]

    apply.defvjp(apply_forward, apply_backward)
    return apply(variables, inputs)
