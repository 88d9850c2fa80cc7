"""OSNet (Zhou et al., ICCV 2019), with its IBN and AIN variants (Zhou et al., TPAMI 2021)."""

import functools
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from gait_jax.methods.identity_network import IdentitySettings, create_identity_method
from gait_jax.methods.method import Method, Task
from gait_jax.methods.osnet.torchreid import locate_tensor
from gait_jax.nn.convolution import Conv, FeatureMaps, Images
from gait_jax.nn.foreign import CheckpointLayout
from gait_jax.nn.layers import (
    BatchNorm,
    apply_instance_norm,
    apply_mean_pool,
    get_compute_dtype,
    reduce_windows,
)
from gait_jax.nn.pretrained import normalize_images

Variant = Literal["plain", "ibn", "ain"]
# A block's instance norm replaces the batch norm of its residual, or follows the sum.
NormPosition = Literal["residual", "sum"] | None

_STEM_WIDTH, _STAGE_WIDTHS, _FEATURE_COUNT = 64, (256, 384, 512), 512
_STREAM_COUNT, _BOTTLENECK_REDUCTION, _GATE_REDUCTION = 4, 4, 16
_NORM_POSITIONS: dict[Variant, tuple[tuple[NormPosition, ...], ...]] = {  # By stage and block.
    "plain": ((None, None),) * 3,
    "ibn": (("sum", "sum"), (None, None), (None, None)),
    "ain": (("residual", "residual"), (None, "residual"), ("residual", None)),
}


class Settings(IdentitySettings):
    """`width` multiplies the channel counts. The `ibn` and `ain` variants add instance norms."""

    width: Literal[0.25, 0.5, 0.75, 1.0] = 1.0  # type: ignore[valid-type]
    variant: Variant = "plain"


class InstanceNorm(nn.Module):
    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        y = apply_instance_norm(x) * scale[None, None, None] + bias[None, None, None]
        return y.astype(x.dtype)


class ConvNorm(nn.Module):
    width: int
    train: bool
    size: int = 1
    stride: int = 1
    uses_instance_norm: bool = False

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        x = Conv(self.width, self.size, self.stride, use_bias=False, name="conv")(x)
        if self.uses_instance_norm:
            return InstanceNorm(name="norm")(x)
        return BatchNorm(self.train, name="norm")(x)


class LiteConv(nn.Module):
    """A Lite 3×3 layer: a pointwise convolution, then a depthwise one."""

    train: bool

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        width = x.shape[-1]
        x = Conv(width, 1, use_bias=False, name="pointwise")(x)
        x = Conv(width, 3, use_bias=False, groups=width, name="depthwise")(x)
        return nn.relu(BatchNorm(self.train, name="norm")(x))


class AggregationGate(nn.Module):
    """Returns Σ_t G(x_t) ⊙ x_t, where all streams x_t share the channel gate G."""

    @nn.compact
    def __call__(self, streams: list[FeatureMaps]) -> FeatureMaps:
        pooled = jnp.stack([x.mean((1, 2), jnp.float32) for x in streams])
        hidden = nn.relu(nn.Dense(pooled.shape[-1] // _GATE_REDUCTION, name="fc1")(pooled))
        gates = nn.sigmoid(nn.Dense(pooled.shape[-1], name="fc2")(hidden)).astype(streams[0].dtype)
        gated = (gate[:, None, None] * x for gate, x in zip(gates, streams, strict=True))
        return functools.reduce(jnp.add, gated)


class OmniScaleBlock(nn.Module):
    """A residual block whose stream t has t Lite layers, and a receptive field of 2t + 1."""

    width: int
    norm_position: NormPosition
    train: bool

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        reduced = nn.relu(
            ConvNorm(self.width // _BOTTLENECK_REDUCTION, self.train, name="reduce")(x)
        )
        streams = [reduced] * _STREAM_COUNT
        for stream in range(_STREAM_COUNT):
            for layer in range(stream + 1):
                lite_conv = LiteConv(self.train, name=f"stream{stream}_{layer}")
                streams[stream] = lite_conv(streams[stream])
        uses_instance_norm = self.norm_position == "residual"
        expand = ConvNorm(self.width, self.train, 1, 1, uses_instance_norm, name="expand")
        residual = expand(AggregationGate(name="gate")(streams))
        if x.shape != residual.shape:
            x = ConvNorm(self.width, self.train, name="shortcut")(x)
        x += residual
        return nn.relu(InstanceNorm(name="sum_norm")(x) if self.norm_position == "sum" else x)


class OSNet(nn.Module):
    """Maps RGB images in [0, 1] to features, which serve both the losses and matching."""

    width: float
    variant: Variant
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> tuple[Array, Array]:
        x, train = normalize_images(images).astype(get_compute_dtype()), self.train
        stem_width = round(self.width * _STEM_WIDTH)
        x = ConvNorm(stem_width, train, 7, 2, self.variant != "plain", name="stem")(x)
        x = reduce_windows(nn.relu(x), jnp.maximum)
        for stage, norm_positions in enumerate(_NORM_POSITIONS[self.variant]):
            width = round(self.width * _STAGE_WIDTHS[stage])
            for block, norm_position in enumerate(norm_positions):
                x = OmniScaleBlock(width, norm_position, train, name=f"block{stage}_{block}")(x)
            x = nn.relu(ConvNorm(width, train, name=f"transition{stage}")(x))
            x = apply_mean_pool(x, 2) if stage < 2 else x.mean((1, 2), jnp.float32)
        features = nn.relu(BatchNorm(train, name="fc_norm")(nn.Dense(_FEATURE_COUNT, name="fc")(x)))
        return features, features


def build(settings: Settings, task: Task) -> Method:
    network = OSNet(settings.width, settings.variant, train=True)
    layout = CheckpointLayout(functools.partial(locate_tensor, settings.variant), ("classifier.*",))
    return create_identity_method(network, settings, task, checkpoint_layout=layout)
