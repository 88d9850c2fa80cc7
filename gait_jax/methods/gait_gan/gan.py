"""The GAN's three losses and its inference functions."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Scalar
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy

from gait_jax.data.sampling import Batch
from gait_jax.methods.gait_gan import networks
from gait_jax.methods.gait_gan.settings import GanSettings
from gait_jax.methods.method import Task
from gait_jax.nn.layers import CosineClassifier, unit, whole_batch
from gait_jax.nn.losses import (
    compute_cosine_softmax_loss,
    compute_hard_triplet_loss,
    compute_part_triplet_loss,
)
from gait_jax.training.updates import Outcome, Variables

_SOFTMAX_WEIGHT = 0.1  # Relative to the triplet term of the metric loss.


def _scale_to_signed(images: Array) -> Array:
    return 2 * images - 1


@dataclass(frozen=True)
class GaitGan:
    settings: GanSettings
    task: Task

    def _build_network(self, name: str, train: bool) -> nn.Module:
        s, view_count = self.settings, len(self.task.views)
        return {
            "encoder": networks.Encoder(s, train),
            "decoder": networks.Decoder(s, self.task.size, view_count, train),
            "discriminator": networks.ViewDiscriminator(s, view_count, train),
            "preserver": networks.IdentityPreserver(s, train),
            "classifier": CosineClassifier(self.task.people),
        }[name]

    def _apply_eval(self, variables: Variables, name: str, *inputs: Array) -> Any:
        return self._build_network(name, train=False).apply(variables[name], *inputs)

    def _apply_train(
        self, variables: Variables, name: str, *inputs: Array
    ) -> tuple[Any, dict[str, Any]]:
        network = self._build_network(name, train=True)
        outputs, statistics = network.apply(variables[name], *inputs, mutable="batch_stats")
        return outputs, {name: statistics}

    def init_variables(self, key: Array) -> Variables:
        images = jnp.zeros((1, *self.task.size, 1))
        code, _ = self._build_network("encoder", False).init_with_output(key, images)
        inputs = {name: [images] for name in ("encoder", "discriminator", "preserver")}
        inputs |= {"decoder": [code, jnp.zeros(1, int)]}
        inputs |= {"classifier": [code]} if self.settings.metric_weight else {}
        return {
            name: dict(self._build_network(name, True).init(jax.random.fold_in(key, index), *args))
            for index, (name, args) in enumerate(inputs.items())
        }

    def _generate_views(
        self, variables: Variables, batch: Batch
    ) -> tuple[Array, Array, dict[str, Any]]:
        """Returns f, x̂ = G(x, v) at each partner's view, and the generator's batch statistics."""
        code, encoder = self._apply_train(variables, "encoder", _scale_to_signed(batch.images))
        (fakes, _), decoder = self._apply_train(variables, "decoder", code, batch.partner_views)
        return code, fakes, encoder | decoder

    def _compute_triplet_loss(self, anchors: Array, reals: Array, labels: Array) -> Scalar:
        gathered = (whole_batch(x) for x in (anchors, reals, labels))
        return compute_hard_triplet_loss(*gathered, self.settings.margin)

    def compute_discriminator_loss(self, variables: Variables, batch: Batch, key: Array) -> Outcome:
        """Returns L_D = softplus(−D(x)) + softplus(D(x̂)) + CE(D_view(x), the view of x)."""
        _, fakes, _ = self._generate_views(variables, batch)
        both = jnp.concatenate([_scale_to_signed(batch.images), fakes])
        (patches, views), statistics = self._apply_train(variables, "discriminator", both)
        real, fake = jnp.split(patches, 2)
        terms = {
            "adversarial": nn.softplus(-real).mean() + nn.softplus(fake).mean(),
            "view": cross_entropy(views[: len(fakes)], batch.views).mean(),
        }
        return Outcome(terms["adversarial"] + terms["view"], terms, statistics)

    def compute_preserver_loss(self, variables: Variables, batch: Batch, key: Array) -> Outcome:
        """Returns Tri(x), the batch-hard triplet loss on real images."""
        images = _scale_to_signed(batch.images)
        reals, statistics = self._apply_train(variables, "preserver", images)
        return Outcome(self._compute_triplet_loss(reals, reals, batch.people), {}, statistics)

    def compute_generator_loss(self, variables: Variables, batch: Batch, key: Array) -> Outcome:
        """Returns L_G = softplus(−D(x̂)) + CE(D_view(x̂), v) + 10 |x̂ − x*| + 10 Tri(x̂) + extras."""
        s = self.settings
        code, fakes, statistics = self._generate_views(variables, batch)
        patches, views = self._apply_eval(variables, "discriminator", fakes)
        terms = {
            "adversarial": nn.softplus(-patches).mean(),
            "view": cross_entropy(views, batch.partner_views).mean(),
            "pixel": abs(fakes - _scale_to_signed(batch.partners)).mean(),
        }
        if s.identity_weight:
            anchors = self._apply_eval(variables, "preserver", fakes)
            reals = self.embed_with_preserver(variables, batch.images)
            terms["identity"] = self._compute_triplet_loss(anchors, reals, batch.people)
        if s.metric_weight:
            terms["metric"] = self._compute_metric_loss(variables, unit(code), batch)
        if s.cycle_weight:
            terms["cycle"] = self._compute_cycle_loss(variables, code, fakes)
        weights = {"adversarial": 1, "view": 1, "pixel": s.pixel_weight, "cycle": s.cycle_weight}
        weights |= {"identity": s.identity_weight, "metric": s.metric_weight}
        total = jnp.stack([weights[name] * term for name, term in terms.items()]).sum()
        return Outcome(total, terms, statistics)

    def _compute_metric_loss(self, variables: Variables, code: Array, batch: Batch) -> Scalar:
        cosines, _ = self._apply_train(variables, "classifier", code)
        triplet = compute_part_triplet_loss(code, self.task.per_person, self.settings.margin)
        return triplet + _SOFTMAX_WEIGHT * compute_cosine_softmax_loss(cosines, batch.people)

    def _compute_cycle_loss(self, variables: Variables, code: Array, fakes: Array) -> Scalar:
        """Returns ‖Enc(x̂) − f‖² per part. The encoder is frozen to prevent collapse."""
        reencoded = self._apply_eval(lax.stop_gradient(variables), "encoder", fakes)
        return jnp.sum((unit(reencoded) - lax.stop_gradient(unit(code))) ** 2, axis=-1).mean()

    def encode_images(self, variables: Variables, images: Array) -> Array:
        code = self._apply_eval(variables, "encoder", _scale_to_signed(images))
        return code.reshape(len(images), -1)

    def embed_with_preserver(self, variables: Variables, images: Array) -> Array:
        return self._apply_eval(variables, "preserver", _scale_to_signed(images))

    def translate_views(self, variables: Variables, images: Array, views: Array) -> Array:
        """Returns G(x, v) in [0, 1], with any max-normalized attention map as a second channel."""
        code = self._apply_eval(variables, "encoder", _scale_to_signed(images))
        fakes, attention = self._apply_eval(variables, "decoder", code, views)
        channels = [(fakes + 1) / 2]
        if attention is not None:
            attention /= attention.max(axis=(1, 2), keepdims=True)
            channels.append(jax.image.resize(attention[..., None], fakes.shape, "linear"))
        return jnp.concatenate(channels, axis=-1)

    def encode_at_view(self, variables: Variables, images: Array, views: Array) -> Array:
        """Returns Enc(G(x, v)), which the paper compares with Enc of gallery GEIs at view v."""
        fakes = self.translate_views(variables, images, views)[..., :1]
        return self.encode_images(variables, fakes)
