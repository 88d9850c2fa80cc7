"""GaitSet (Chao et al., AAAI 2019): a CNN on each frame, and a maximum over the set of frames."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import Field, PositiveInt

from gait_jax.methods.method import Method, Task
from gait_jax.methods.part_network import PartNetworkSettings, build_part_method
from gait_jax.nn.convolution import Conv, FeatureMaps
from gait_jax.nn.foreign import CheckpointLayout
from gait_jax.nn.layers import PartDense, apply_max_pool
from gait_jax.nn.opengait import create_opengait_layout
from gait_jax.nn.sequences import Mask, Parts, merge_time, pool_pyramid, pool_time, split_time


class Settings(PartNetworkSettings):
    """The sizes of GaitSet.

    Attributes:
        widths: The channel counts of the three stages.
        pyramid: The strip count at each scale. Both pipelines give a part for each strip.
        features: For each part.
    """

    widths: tuple[PositiveInt, PositiveInt, PositiveInt] = (32, 64, 128)
    pyramid: tuple[PositiveInt, ...] = Field((16, 8, 4, 2, 1), min_length=1)
    features: PositiveInt = 256


class Stage(nn.Module):
    """Two convolutions with leaky ReLU. The pooling commutes with the second activation."""

    width: int
    first_size: int
    pool: bool

    @nn.compact
    def __call__(self, x: FeatureMaps) -> FeatureMaps:
        x = nn.leaky_relu(Conv(self.width, self.first_size, use_bias=False, name="conv1")(x))
        x = Conv(self.width, 3, use_bias=False, name="conv2")(x)
        return nn.leaky_relu(apply_max_pool(x) if self.pool else x)


class GaitSet(nn.Module):
    """The main pipeline on frames, and the multilayer global pipeline on their set pooling."""

    settings: Settings

    @nn.compact
    def __call__(self, pixels: Array, mask: Mask) -> Parts:
        first_width, *widths = self.settings.widths
        x = Stage(first_width, 5, pool=True, name="frame1")(merge_time(pixels))
        global_maps = pool_time(split_time(x, mask), mask)
        for index, width in enumerate(widths, 2):
            x = Stage(width, 3, pool=index == 2, name=f"frame{index}")(x)
            set_maps = pool_time(split_time(x, mask), mask)
            global_maps = Stage(width, 3, pool=index == 2, name=f"global{index}")(global_maps)
            global_maps += set_maps
        parts = [pool_pyramid(maps, self.settings.pyramid) for maps in (set_maps, global_maps)]
        return PartDense(self.settings.features, name="head")(jnp.concatenate(parts, axis=1))


def create_checkpoint_layout() -> CheckpointLayout:
    stages = {f"frame{index}": f"set_block{index}.forward_block" for index in (1, 2, 3)}
    stages |= {f"global{index}": f"gl_block{index}" for index in (2, 3)}
    names = {
        f"{stage}/{layer}": f"{prefix}.{index}.conv"
        for stage, prefix in stages.items()
        for layer, index in (("conv1", 0), ("conv2", 2))
    }
    return create_opengait_layout(names, head="Head")


def build(settings: Settings, task: Task) -> Method:
    layout = create_checkpoint_layout()
    return build_part_method(lambda train: GaitSet(settings), settings, task, layout)
