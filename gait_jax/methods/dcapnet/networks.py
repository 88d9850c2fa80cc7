"""DCapNet's layers."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gait_jax.data import viewpoints
from gait_jax.methods.dcapnet.settings import DCapNetSettings
from gait_jax.methods.metric_network import Parts
from gait_jax.nn import pretrained
from gait_jax.nn.convolution import Conv, FeatureMaps, Images
from gait_jax.nn.layers import (
    BatchNorm,
    apply_instance_norm,
    apply_max_pool,
    compute_norm,
    get_compute_dtype,
    unit,
)
from gait_jax.nn.routing import apply_unshared_routing, squash_capsules
from gait_jax.nn.stack import Layer

_PRIMARY_SIZE = 8


class ShortcutBlock(nn.Module):
    """X ⊙ σ(conv₂ ReLU conv₁ X), or X + conv₂ ReLU conv₁ X, through half the width."""

    settings: DCapNetSettings
    train: bool

    def _apply_conv(self, x: FeatureMaps, width: int) -> FeatureMaps:
        x = Conv(width, 3, use_bias=not self.settings.norm)(x)
        return BatchNorm(self.train)(x) if self.settings.norm else x

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        width = x.shape[-1]
        branch = self._apply_conv(nn.relu(self._apply_conv(x, max(width // 2, 1))), width)
        return x * nn.sigmoid(branch) if self.settings.shortcut == "product" else x + branch


class DCapNet(nn.Module):
    """Maps images to a feature and the norms of the front, side and back capsules."""

    settings: DCapNetSettings
    train: bool

    @nn.compact
    def __call__(self, images: Images, _: Array | None) -> tuple[Parts, Float[Array, "batch 3"]]:
        s = self.settings
        # A stride of 2 with a dilation of 2 only ever reads every second row and column.
        x = pretrained.normalize_images(images[:, ::2, ::2])
        x = Conv(s.width, 5)(x.astype(get_compute_dtype()))
        x = nn.relu(apply_instance_norm(x) if s.norm else x)
        x = apply_max_pool(ShortcutBlock(s, self.train, name="b1")(x))
        if s.blocks == 2:
            x = ShortcutBlock(s, self.train, name="b2")(x)
        layer = Layer(width=s.capsule_types * _PRIMARY_SIZE, size=9, stride=2)
        grid = layer(x, "valid", use_bias=True).astype(jnp.float32)
        primary = squash_capsules(grid.reshape(len(grid), -1, _PRIMARY_SIZE))

        input_count, view_count = primary.shape[1], len(viewpoints.VIEWPOINT_NAMES)
        shape = (input_count, view_count, s.capsule_size, _PRIMARY_SIZE)
        # This stddev keeps the sums' norms near 1, where the squash is not saturated.
        stddev = view_count / (input_count * s.capsule_size) ** 0.5
        matrices = self.param("matrices", nn.initializers.normal(stddev), shape)
        linear_weight = s.msoftmax[1] / sum(s.msoftmax)
        capsules = apply_unshared_routing(primary, matrices, s.passes, linear_weight)
        # With concatenation, two views of one identity would be nearly orthogonal.
        return unit(capsules.sum(axis=1, keepdims=True)), compute_norm(capsules)
