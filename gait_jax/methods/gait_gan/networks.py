"""The encoder, decoder, view discriminator and identity preserver. Images are in [−1, 1]."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from gait_jax.methods.gait_gan.settings import GanSettings
from gait_jax.nn.attention import SelfAttention
from gait_jax.nn.convolution import Conv, Deconv, FeatureMaps, Images
from gait_jax.nn.layers import BatchNorm, PartDense, get_compute_dtype, pool_rows, unit
from gait_jax.nn.stack import Stack

Code = Float[Array, "batch parts features"]
REDUCTION = 16  # Four blocks of stride 2.


def _apply_spectral_norm(layer: nn.Module, x: Array, train: bool) -> Array:
    return nn.SpectralNorm(layer)(x, update_stats=train)


class Encoder(nn.Module):
    settings: GanSettings
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> Code:
        s = self.settings
        x = Stack(s.encoder, "same", self.train)(images).astype(jnp.float32)
        x = pool_rows(x) if s.code == "rows" else x.reshape(len(images), 1, -1)
        code = PartDense(s.features)(x)
        # A fixed margin needs a scale. The factor keeps the decoder's inputs near unit size.
        return unit(code) * s.features**0.5 if s.metric_weight else code


class Decoder(nn.Module):
    settings: GanSettings
    size: tuple[int, int]
    view_count: int
    train: bool

    @nn.compact
    def __call__(self, code: Code, views: Int[Array, " batch"]) -> tuple[Images, Array | None]:
        """Returns the images of `code` at `views`, and the attention map or None."""
        s, attention = self.settings, None
        code = code.reshape(len(code), -1)
        # Scaled to the code's norm, which would otherwise dominate it.
        view = jax.nn.one_hot(views, self.view_count) * code.shape[1] ** 0.5
        shape = (self.size[0] // REDUCTION, self.size[1] // REDUCTION, 8 * s.width)
        x = nn.Dense(math.prod(shape))(jnp.concatenate([code, view], axis=1))
        x = x.reshape(-1, *shape).astype(get_compute_dtype())
        for block in (1, 2, 3):
            layer = Deconv(s.width * 2 ** (3 - block), use_bias=False)
            x = _apply_spectral_norm(layer, x, self.train)
            x = nn.relu(BatchNorm(self.train)(x))
            if block == s.attention:
                x, attention = SelfAttention()(x)
        x = _apply_spectral_norm(Deconv(1), x, self.train)
        return jnp.tanh(x.astype(jnp.float32)), attention


class CriticTrunk(nn.Module):
    width: int
    slope: float
    attention: int | None
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> FeatureMaps:
        x = images.astype(get_compute_dtype())
        for block in (1, 2, 3, 4):
            layer = Conv(self.width * 2 ** (block - 1), 4, stride=2)
            x = nn.leaky_relu(_apply_spectral_norm(layer, x, self.train), self.slope)
            if block == self.attention:
                x, _ = SelfAttention()(x)
        return x.astype(jnp.float32)


class ViewDiscriminator(nn.Module):
    settings: GanSettings
    view_count: int
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> tuple[Images, Float[Array, "batch views"]]:
        """Returns the real/fake logit of each patch, and the view logits."""
        s = self.settings
        x = CriticTrunk(s.critic_width, 0.01, s.critic_attention, self.train)(images)
        return Conv(1, 3)(x), nn.Dense(self.view_count)(x.reshape(len(images), -1))


class IdentityPreserver(nn.Module):
    settings: GanSettings
    train: bool

    @nn.compact
    def __call__(self, images: Images) -> Float[Array, "batch 128"]:
        x = CriticTrunk(self.settings.critic_width, 0.2, None, self.train)(images)
        # Without the norm, batch-hard mining shrinks all features to a point, where the loss
        # equals the margin and the generator learns nothing from it.
        features = nn.Dense(128, use_bias=False)(x.reshape(len(images), -1))
        return unit(BatchNorm(self.train, affine=False)(features))
