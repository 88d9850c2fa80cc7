import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from gait_jax.nn.gradients import apply_with_split_gradients


def test_split_gradients_equal_those_of_two_forward_passes():
    def apply_layer(kernel, x):
        return jnp.tanh(x @ kernel)

    def apply_twice(function, kernel, x):
        return function(stop_gradient(kernel), x), function(kernel, stop_gradient(x))

    def compute_loss(kernel, x, apply):
        first, second = apply(apply_layer, kernel, x)
        return (first**2).sum() + (second**3).sum()

    operands = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
    compute = jax.jit(jax.value_and_grad(compute_loss, (0, 1)), static_argnums=2)
    chex.assert_trees_all_close(
        compute(*operands, apply_with_split_gradients), compute(*operands, apply_twice), atol=1e-6
    )
