"""Self-attention over a feature map (Zhang et al., SAGAN, ICML 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gait_jax.nn.convolution import FeatureMaps


class SelfAttention(nn.Module):
    """Computes y_j = x_j + γ Σ_i softmax_i(k_i · q_j) h_i, where γ is initialized to 0."""

    @nn.compact
    def __call__(self, x: FeatureMaps) -> tuple[FeatureMaps, Float[Array, "batch height width"]]:
        """Returns y, and the total attention weight that each position receives."""
        batch, height, width, channels = x.shape
        tokens, key_size = x.reshape(batch, -1, channels), max(channels // 8, 1)
        q, k, h = (
            nn.Dense(size, use_bias=False, dtype=x.dtype, name=name)(tokens)
            for name, size in (("q", key_size), ("k", key_size), ("h", channels))
        )
        weights = jax.nn.softmax(jnp.einsum("bjc,bic->bji", q, k, preferred_element_type="float32"))
        gamma = self.param("gamma", nn.initializers.zeros, ()).astype(x.dtype)
        attended = (weights.astype(x.dtype) @ h).reshape(x.shape)
        return x + gamma * attended, weights.sum(axis=1).reshape(batch, height, width)
