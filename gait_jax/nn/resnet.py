"""ResNet-18, 50 and 152 (He et al., CVPR 2016), with ImageNet weights in timm's naming."""

import re
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gait_jax.errors import UserError
from gait_jax.nn import pretrained
from gait_jax.nn.convolution import Conv, FeatureMaps, Images
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor, convert_tensors, get_torch_name
from gait_jax.nn.layers import BatchNorm, reduce_windows

_BLOCK_COUNTS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 152: (3, 8, 36, 3)}

# (name, residual branch, the previous gate's state) -> (gated branch, new state)
Gate = Callable[[str, FeatureMaps, Any], tuple[FeatureMaps, Any]]


def _pool_signed_values(x: FeatureMaps) -> FeatureMaps:
    """Applies 3×3 max pooling with a stride of 2, in which no window reaches the zero padding."""
    x = jnp.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0)), constant_values=-jnp.inf)
    return reduce_windows(x, jnp.maximum)[:, 1:-1, 1:-1]


class Block(nn.Module):
    """Returns a block's shortcut and residual branch separately."""

    width: int
    stride: int
    bottleneck: bool
    train: bool

    def _apply_conv_norm(
        self, x: FeatureMaps, names: tuple[str, str], width: int, size: int, stride: int
    ) -> FeatureMaps:
        x = Conv(width, size, stride, use_bias=False, name=names[0])(x)
        return BatchNorm(self.train, name=names[1])(x)

    @nn.compact
    def __call__(self, x: FeatureMaps) -> tuple[FeatureMaps, FeatureMaps]:
        layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        if self.bottleneck:
            layers = [(self.width, 1, 1), layers[0], (4 * self.width, 1, 1)]
        y = x
        for layer_number, layer in enumerate(layers, 1):
            y = self._apply_conv_norm(
                nn.relu(y) if layer_number > 1 else y,
                (f"conv{layer_number}", f"bn{layer_number}"),
                *layer,
            )
        if x.shape != y.shape:
            x = self._apply_conv_norm(
                x, ("downsample.0", "downsample.1"), y.shape[-1], 1, self.stride
            )
        return x, y


class ResNet(nn.Module):
    """Maps RGB images in [0, 1] to each stage's feature maps.

    Attributes:
        strides: One for each stage that is computed.
        frozen: The number of stages with fixed statistics and no gate. If > 0, includes the stem.
        stem_relu: Whether a ReLU follows the first convolution, as in the paper.
    """

    depth: int
    train: bool = False
    strides: tuple[int, ...] = (1, 2, 2, 2)
    frozen: int = 0
    stem_relu: bool = True
    normalization: pretrained.Normalization = pretrained.IMAGENET

    @nn.compact
    def __call__(self, images: Images, gate: Gate | None = None) -> list[Images]:
        x = pretrained.normalize_images(images, self.normalization).astype(images.dtype)
        x = Conv(64, 7, 2, use_bias=False, name="conv1")(x)
        x = BatchNorm(self.train and not self.frozen, name="bn1")(x)
        x = reduce_windows(nn.relu(x), jnp.maximum) if self.stem_relu else _pool_signed_values(x)
        feature_maps, link = [], None
        for stage, stride in enumerate(self.strides):
            is_trainable = stage >= self.frozen
            for block in range(_BLOCK_COUNTS[self.depth][stage]):
                name, shape = f"layer{stage + 1}.{block}", (64 * 2**stage, 1 if block else stride)
                x, branch = Block(*shape, self.depth > 18, self.train and is_trainable, name=name)(
                    x
                )
                if gate is not None and is_trainable:
                    branch, link = gate(name, branch, link)
                x = nn.relu(x + branch)
            feature_maps.append(x)
        return feature_maps

    def is_frozen(self, module_name: str) -> bool:
        """Returns whether the submodule named `module_name` is frozen."""
        stage = re.match(r"layer(\d)", module_name)
        return (int(stage[1]) if stage else 1) <= self.frozen


def load_resnet(source: str) -> tuple[ResNet, dict[str, Any]]:
    """Returns the ResNet that matches the weights `source`, and its variables."""
    file = pretrained.resolve_weights_path(source)
    weights = pretrained.read_weights(file)
    layer_count = sum(bool(re.fullmatch(r"layer\d\.\d+\.conv\d\.weight", name)) for name in weights)
    # The nearest depth, so that the error for a missing or an extra convolution names it.
    depth = min(_BLOCK_COUNTS, key=lambda depth: abs(depth - layer_count - 2))
    network = ResNet(depth, normalization=pretrained.read_normalization(source))
    shapes = jax.eval_shape(network.init, jax.random.key(0), jnp.zeros((1, 64, 64, 3)))
    layout = CheckpointLayout(lambda path: ForeignTensor(get_torch_name(path[1:])), ("fc.*",))
    try:
        return network, jax.device_put(convert_tensors(weights, shapes, layout, str(file)))
    except UserError as error:
        hint = "Expected a ResNet-18, 50 or 152 in timm's or torchvision's naming."
        raise UserError(f"{error} {hint}") from None


def load_imagenet_variables(source: str, depth: int) -> dict[str, Any]:
    """Returns the initial variables of a submodule "resnet" with the default normalization.

    Another normalization is folded into the stem. That is exact except within the zero padding.
    """
    network, variables = load_resnet(source)
    if network.depth != depth:
        raise UserError(f"{source} is a ResNet-{network.depth}, but depth is {depth}.")
    (mean, std), (default_mean, default_std) = np.float32(
        [network.normalization, pretrained.IMAGENET]
    )
    convolution, statistics = variables["params"]["conv1"], variables["batch_stats"]["bn1"]
    kernel = np.asarray(convolution["kernel"])
    convolution["kernel"] = kernel * (default_std / std)[:, None]
    statistics["BatchNorm_0"]["mean"] -= np.einsum("yxio,i->o", kernel, (default_mean - mean) / std)
    return {collection: {"resnet": values} for collection, values in variables.items()}
