"""The re-identification network that the teacher and the student share: a ResNet with heads."""

from typing import Any, Literal

import flax.linen as nn
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float
from pydantic import Field, NonNegativeInt, PositiveInt

from gait_jax.errors import UserError
from gait_jax.nn import resnet
from gait_jax.nn.convolution import FeatureMaps, Images
from gait_jax.nn.dual_attention import DualAttention
from gait_jax.nn.layers import BatchNorm, PartDense, get_compute_dtype, reduce_max, unit
from gait_jax.settings import Settings

Features = Float[Array, "batch stripes features"]


class Backbone(Settings):
    """An ImageNet ResNet and its heads.

    Attributes:
        weights: A Hugging Face repository, a directory with model.safetensors, or that file.
        strides: One for each stage that is kept.
        frozen: The number of frozen stages, which have no attention. If > 0, the stem is frozen.
        attention: `dual` gates each block by channel and by position. `deep` also links each
            block's attention to the previous block's.
        stripes: Horizontal stripes of the last feature maps, each with separate pooling and head.
    """

    depth: Literal[18, 50, 152] = 50
    weights: str = "timm/resnet50.tv_in1k"
    strides: tuple[Literal[1, 2], ...] = Field(default=(1, 2, 2, 1), min_length=1, max_length=4)
    frozen: NonNegativeInt = 0
    attention: Literal["none", "dual", "deep"] = "deep"
    pool: Literal["mean", "max"] = "mean"
    stripes: PositiveInt = 1
    features: PositiveInt = 512

    @pydantic.model_validator(mode="after")
    def _validate_frozen_stages(self) -> "Backbone":
        if self.frozen > len(self.strides):
            raise ValueError(f"frozen is {self.frozen}, but there are {len(self.strides)} stages")
        return self

    def build_resnet(self, train: bool = False) -> resnet.ResNet:
        return resnet.ResNet(self.depth, train, self.strides, self.frozen, name="resnet")

    def load_imagenet_variables(self) -> dict[str, Any]:
        """Returns the subset of an `AppearanceNet`'s variables that is loaded from `weights`."""
        return resnet.load_imagenet_variables(self.weights, self.depth)

    def get_parameter_group(self, path: tuple[str, ...]) -> str:
        """Returns "frozen", "trunk" or "new" for the `path` of an `AppearanceNet` parameter."""
        if path[0] != "resnet":
            return "new"
        return "frozen" if self.build_resnet().is_frozen(path[1]) else "trunk"


def pool_stripes(
    feature_maps: Images, stripes: int, pool: Literal["mean", "max"]
) -> Float[Array, "batch stripes channels"]:
    batch, height, _, channels = feature_maps.shape
    if height % stripes:
        raise UserError(
            f"data.size gives a feature map of height {height}, which is not a multiple of "
            f"stripes={stripes}."
        )
    stripe_pixels = feature_maps.reshape(batch, stripes, -1, channels)
    return reduce_max(stripe_pixels, 2) if pool == "max" else stripe_pixels.mean(axis=2)


class AppearanceNet(nn.Module):
    """Maps images to the last feature maps and the features of each of the `heads`."""

    backbone: Backbone
    train: bool
    heads: tuple[str, ...] = ("primary",)

    def _apply_attention(
        self, name: str, branch: FeatureMaps, link: Any
    ) -> tuple[FeatureMaps, Any]:
        attend = DualAttention(self.train, parent=self, name=f"attention_{name}")
        return attend(branch, link if self.backbone.attention == "deep" else None)

    @nn.compact
    def __call__(self, images: Images) -> tuple[Images, dict[str, Features]]:
        backbone = self.backbone
        gate = None if backbone.attention == "none" else self._apply_attention
        feature_maps = backbone.build_resnet(self.train)(images.astype(get_compute_dtype()), gate)[
            -1
        ].astype(jnp.float32)
        pooled, features = pool_stripes(feature_maps, backbone.stripes, backbone.pool), {}
        for head in self.heads:
            x = PartDense(backbone.features, name=head)(pooled).reshape(len(feature_maps), -1)
            x = BatchNorm(self.train, name=f"{head}_norm")(x)
            features[head] = x.reshape(len(feature_maps), backbone.stripes, -1)
        return feature_maps, features

    @nn.nowrap
    def embed_images(self, variables: Any, images: Images) -> dict[str, Float[Array, "batch dim"]]:
        """Returns, for each head, the normalized sum of each image's and its mirror's features."""
        with_mirrors = jnp.concatenate([images, images[:, :, ::-1]])
        _, heads = self.clone(train=False).apply(variables, with_mirrors)
        return {
            head: unit(unit(features).reshape(2, len(images), -1).sum(axis=0))
            for head, features in heads.items()
        }

    @nn.nowrap
    def compute_attention_map(
        self, variables: Any, images: Images
    ) -> Float[Array, "batch height width"]:
        """Returns the energy of the last feature maps (Zagoruyko and Komodakis, ICLR 2017)."""
        feature_maps, _ = self.clone(train=False).apply(variables, images)
        return jnp.square(feature_maps).mean(axis=-1)


class Classifier(nn.Module):
    """Computes each stripe's logits over the training identities, initialized near zero."""

    identity_count: int

    @nn.compact
    def __call__(self, features: Features) -> Float[Array, "batch stripes identities"]:
        shape = (*features.shape[1:], self.identity_count)
        kernel = self.param("kernel", nn.initializers.normal(0.001), shape)
        return jnp.einsum("bsd,sdc->bsc", features, kernel)
