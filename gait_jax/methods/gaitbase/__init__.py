"""GaitBase (Fan et al., CVPR 2023): a residual network on each frame, pooled over time."""

from collections.abc import Iterator, Sequence

import flax.linen as nn
from jaxtyping import Array
from pydantic import PositiveInt

from gait_jax.methods.method import Method, Task
from gait_jax.methods.part_network import Classifier, PartNetworkSettings, build_part_method
from gait_jax.nn.convolution import Conv, FeatureMaps
from gait_jax.nn.foreign import CheckpointLayout
from gait_jax.nn.layers import BatchNorm, CosineClassifier, PartDense
from gait_jax.nn.losses import compute_cosine_softmax_loss
from gait_jax.nn.opengait import create_opengait_layout
from gait_jax.nn.sequences import Mask, Parts, merge_time, pool_pyramid, pool_time, split_time

PerStage = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
# A block's layers, and their names in OpenGait.
BLOCK_LAYER_NAMES = {
    "conv1": "conv1",
    "norm1": "bn1",
    "conv2": "conv2",
    "norm2": "bn2",
    "shortcut": "downsample.0",
    "shortcut_norm": "downsample.1",
}


class Settings(PartNetworkSettings):
    """The channel count, block count and stride of each stage, and the `features` of each part."""

    widths: PerStage = (64, 128, 256, 512)
    blocks: PerStage = (1, 1, 1, 1)
    strides: PerStage = (1, 2, 2, 1)
    parts: PositiveInt = 16
    features: PositiveInt = 256

    def iterate_blocks(self) -> Iterator[tuple[str, int, int]]:
        """Yields each block's module name, stage index and index within its stage."""
        for stage, block_count in enumerate(self.blocks):
            for index in range(block_count):
                yield f"stage{stage}_block{index}", stage, index


class ResidualBlock(nn.Module):
    """The basic block of a ResNet, on (batch × time, height, width, channels)."""

    width: int
    stride: int
    train: bool

    def convolve(self, x: FeatureMaps, mask: Mask, stride: int, name: str) -> FeatureMaps:
        return Conv(self.width, 3, stride, use_bias=False, name=name)(x)

    def mix_frames(self, x: FeatureMaps, mask: Mask) -> FeatureMaps:
        """Applies any temporal layers between the two convolutions."""
        return x

    @nn.compact
    def __call__(self, x: FeatureMaps, mask: Mask) -> Array:
        y = BatchNorm(self.train, name="norm1")(self.convolve(x, mask, self.stride, "conv1"))
        y = self.mix_frames(nn.relu(y), mask)
        y = BatchNorm(self.train, name="norm2")(self.convolve(y, mask, 1, "conv2"))
        if self.stride > 1 or x.shape[-1] != self.width:
            x = Conv(self.width, 1, self.stride, use_bias=False, name="shortcut")(x)
            x = BatchNorm(self.train, name="shortcut_norm")(x)
        return nn.relu(x + y)


class ResidualNetwork(nn.Module):
    """A stem and four stages, of `block_types`, then temporal and horizontal pooling."""

    settings: Settings
    block_types: Sequence[type[ResidualBlock]]
    train: bool

    @nn.compact
    def __call__(self, pixels: Array, mask: Mask) -> Parts:
        settings = self.settings
        x = Conv(settings.widths[0], 3, use_bias=False, name="stem")(merge_time(pixels))
        x = nn.relu(BatchNorm(self.train, name="stem_norm")(x))
        for name, stage, index in settings.iterate_blocks():
            width, stride = settings.widths[stage], 1 if index else settings.strides[stage]
            x = self.block_types[stage](width, stride, self.train, name=name)(x, mask)
        parts = pool_pyramid(pool_time(split_time(x, mask), mask), (settings.parts,))
        return PartDense(settings.features, name="head")(parts)


def build_residual_method(
    settings: Settings,
    task: Task,
    block_types: Sequence[type[ResidualBlock]],
    layout: CheckpointLayout,
) -> Method:
    """Trains a `ResidualNetwork` with a BNNeck: batch norm, then a cosine softmax for each part."""
    classifier = Classifier(CosineClassifier(task.people), compute_cosine_softmax_loss)
    return build_part_method(
        lambda train: ResidualNetwork(settings, block_types, train),
        settings,
        task,
        layout,
        classifier,
    )


def create_checkpoint_layout(settings: Settings) -> CheckpointLayout:
    prefix = "Backbone.forward_block"
    names = {"stem": f"{prefix}.conv1.conv", "stem_norm": f"{prefix}.bn1"}
    for block, stage, index in settings.iterate_blocks():
        for layer, name in BLOCK_LAYER_NAMES.items():
            names[f"{block}/{layer}"] = f"{prefix}.layer{stage + 1}.{index}.{name}"
    return create_opengait_layout(names, head="FCs", ignored=("BNNecks.*",))


def build(settings: Settings, task: Task) -> Method:
    layout = create_checkpoint_layout(settings)
    return build_residual_method(settings, task, (ResidualBlock,) * 4, layout)
