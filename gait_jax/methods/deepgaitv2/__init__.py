"""DeepGaitV2 (Fan et al., 2023): GaitBase with more blocks, and convolutions over time."""

from typing import Literal

import flax.linen as nn
from jaxtyping import Array

from gait_jax.methods import gaitbase
from gait_jax.methods.gaitbase import BLOCK_LAYER_NAMES, ResidualBlock, build_residual_method
from gait_jax.methods.method import Method, Task
from gait_jax.nn.convolution import Conv, FeatureMaps
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor, transpose_kernel
from gait_jax.nn.layers import BatchNorm
from gait_jax.nn.opengait import create_opengait_layout
from gait_jax.nn.sequences import Mask, fill_padding, merge_time, split_time

_PSEUDO_3D_LAYER_NAMES = BLOCK_LAYER_NAMES | {
    "conv1": "conv1.forward_block.0",
    "norm1": "conv1.forward_block.1",
    "conv2": "conv2.forward_block.0",
    "norm2": "conv2.forward_block.1",
    "temporal": "shortcut3d",
    "temporal_norm": "sbn",
}


class Settings(gaitbase.Settings):
    """`mode` selects the blocks of the last three stages. Those of the first are always 2-D."""

    mode: Literal["2d", "p3d", "3d"] = "p3d"


def convolve_sequences(convolution: Conv, x: FeatureMaps, mask: Mask) -> Array:
    """Applies a 3-D `convolution` to (batch × time, ...), with zeros past each sequence's end."""
    return merge_time(convolution(fill_padding(split_time(x, mask), mask)))


class Pseudo3DBlock(ResidualBlock):
    """A residual 3×1×1 convolution over time, between the two spatial convolutions."""

    def mix_frames(self, x: FeatureMaps, mask: Mask) -> FeatureMaps:
        convolution = Conv(self.width, (3, 1, 1), use_bias=False, name="temporal")
        y = BatchNorm(self.train, name="temporal_norm")(convolve_sequences(convolution, x, mask))
        return nn.relu(x + y)


class Full3DBlock(ResidualBlock):
    """Both convolutions are 3×3×3."""

    def convolve(self, x: FeatureMaps, mask: Mask, stride: int, name: str) -> Array:
        convolution = Conv(self.width, (3, 3, 3), (1, stride, stride), use_bias=False, name=name)
        return convolve_sequences(convolution, x, mask)


def create_checkpoint_layout(settings: Settings) -> CheckpointLayout:
    names: dict[str, str | ForeignTensor] = {
        "stem": "layer0.forward_block.0",
        "stem_norm": "layer0.forward_block.1",
    }
    for block, stage, index in settings.iterate_blocks():
        mode = settings.mode if stage else "2d"
        prefix = f"layer{stage + 1}{'.forward_block' * (mode == '2d')}.{index}"
        layer_names = _PSEUDO_3D_LAYER_NAMES if mode == "p3d" else BLOCK_LAYER_NAMES
        names |= {f"{block}/{layer}": f"{prefix}.{name}" for layer, name in layer_names.items()}
        if mode != "2d":  # OpenGait's kernel is 1×1×1.
            names[f"{block}/shortcut/kernel"] = ForeignTensor(
                f"{prefix}.downsample.0.weight", lambda tensor: transpose_kernel(tensor.squeeze(2))
            )
    return create_opengait_layout(names, head="FCs", ignored=("BNNecks.*",))


def build(settings: Settings, task: Task) -> Method:
    block_type = {"2d": ResidualBlock, "p3d": Pseudo3DBlock, "3d": Full3DBlock}[settings.mode]
    block_types = (ResidualBlock, block_type, block_type, block_type)
    return build_residual_method(settings, task, block_types, create_checkpoint_layout(settings))
