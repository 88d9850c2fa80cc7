"""Bag of Tricks (Luo et al., CVPR Workshops 2019): an ImageNet ResNet with a BNNeck."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array
from pydantic import NonNegativeFloat

from gait_jax.methods.identity_network import IdentitySettings, create_identity_method
from gait_jax.methods.method import Method, Task
from gait_jax.nn.convolution import Images
from gait_jax.nn.foreign import CheckpointLayout, ForeignTensor, VariablePath, get_torch_name
from gait_jax.nn.layers import BatchNorm, get_compute_dtype
from gait_jax.nn.resnet import ResNet, load_imagenet_variables


class Settings(IdentitySettings):
    """A ResNet and its neck.

    Attributes:
        weights: A Hugging Face repository, a directory with model.safetensors, or that file.
        neck: Whether a batch norm separates the triplet loss's features from the classifier's.
        toolkit: Whose ResNet and tensor names to use. The paper's, in `reid-strong-baseline`,
            has no ReLU after its first convolution.
    """

    depth: Literal[18, 50, 152] = 50
    weights: str = "timm/resnet50.tv_in1k"
    last_stride: Literal[1, 2] = 1
    neck: bool = True
    toolkit: Literal["reid-strong-baseline", "torchreid"] = "reid-strong-baseline"
    triplet_weight: NonNegativeFloat = 1.0
    distance: Literal["euclidean", "cosine"] = "cosine"


class BagOfTricks(nn.Module):
    """Maps RGB images in [0, 1] to the paper's f_t and f_i: before and after the neck."""

    settings: Settings
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> tuple[Array, Array]:
        settings, strides = self.settings, (1, 2, 2, self.settings.last_stride)
        stem_relu = settings.toolkit == "torchreid"
        resnet = ResNet(settings.depth, self.train, strides, stem_relu=stem_relu, name="resnet")
        pooled = resnet(images.astype(get_compute_dtype()))[-1].mean((1, 2), jnp.float32)
        return pooled, BatchNorm(self.train, name="neck")(pooled) if settings.neck else pooled


def build(settings: Settings, task: Task) -> Method:
    prefixes = {
        "resnet": [] if settings.toolkit == "torchreid" else ["base"],
        "neck": ["bottleneck"],
    }

    def locate_tensor(path: VariablePath) -> ForeignTensor:
        return ForeignTensor(get_torch_name([*prefixes[path[2]], *path[3:]]))

    return create_identity_method(
        BagOfTricks(settings, train=True),
        settings,
        task,
        inherit=lambda _: {"network": load_imagenet_variables(settings.weights, settings.depth)},
        checkpoint_layout=CheckpointLayout(locate_tensor, ("classifier.*",)),
    )
