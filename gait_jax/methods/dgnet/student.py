"""DG-Net's forward passes and loss terms."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Scalar

from gait_jax.data.augmentation import erase_image_rectangle
from gait_jax.data.sampling import Batch
from gait_jax.methods.dgnet import losses
from gait_jax.methods.dgnet.networks import STRIPES, Code, Decoder, Discriminator, StructureEncoder
from gait_jax.methods.dgnet.settings import DGNetSettings
from gait_jax.methods.dual_attention import compute_identity_losses
from gait_jax.methods.method import Task
from gait_jax.nn import pretrained
from gait_jax.nn.appearance import AppearanceNet, Classifier, Features, pool_stripes
from gait_jax.nn.convolution import Images
from gait_jax.nn.gradients import apply_with_split_gradients
from gait_jax.nn.layers import (
    apply_dropout,
    apply_mean_pool,
    get_device_shard,
    split_key_per_example,
    whole_batch,
)
from gait_jax.nn.losses import compute_cross_entropy
from gait_jax.training.updates import Metrics, Outcome, Variables

_DIRECTIONS = 2  # The paper sums each term over the batch's two halves.


def swap_batch_halves(x: Array) -> Array:
    """Returns, for each example i, the value of example j in the other half of the global batch."""
    global_batch = whole_batch(x)
    return get_device_shard(jnp.roll(global_batch, len(global_batch) // 2, axis=0))


def _interleave(a: Array, b: Array) -> Array:
    return jnp.stack([a, b], axis=1).reshape(-1, *a.shape[1:])


class Student:
    def __init__(self, settings: DGNetSettings, task: Task) -> None:
        self.settings, self.task = settings, task
        self.teacher = AppearanceNet(settings.teacher.method.backbone, train=True)
        self.encoder = AppearanceNet(settings.encoder, train=True, heads=settings.heads)
        self.classifier = Classifier(task.people)
        self.gan = {
            "structure": StructureEncoder(settings.width, settings.blocks),
            "decoder": Decoder(),
            "discriminator": Discriminator(settings.width, settings.blocks),
        }

    def _apply_network(self, network: str, variables: Variables, *inputs: Array) -> Any:
        """Applies the GAN network or the classifier named `network`."""
        return self.gan.get(network, self.classifier).apply(variables[network], *inputs)

    def prepare_gan_input(self, images: Images) -> Images:
        return pretrained.normalize_images(apply_mean_pool(images, self.settings.shrink))

    def restore_gan_output(self, generated: Images) -> Images:
        shape = (len(generated), *self.task.size, 3)
        return jax.image.resize(pretrained.denormalize_images(generated), shape, "linear")

    def encode_appearance(
        self, variables: Variables, images: Images, train: bool = True
    ) -> tuple[Code, dict[str, Features], Any]:
        """Returns Ea's appearance code, each head's features, and the new batch statistics."""
        (feature_maps, heads), statistics = self.encoder.clone(train=train).apply(
            variables["network"], images, mutable="batch_stats"
        )
        return pool_stripes(feature_maps, STRIPES, "max"), heads, statistics

    def swap_appearance(self, variables: Variables, sources: Images, targets: Images) -> Images:
        code, _, _ = self.encode_appearance(variables, sources, train=False)
        structure = self._apply_network("structure", variables, self.prepare_gan_input(targets))
        generated = self._apply_network("decoder", variables, code, structure)
        return jnp.clip(self.restore_gan_output(generated), 0, 1)

    def _compute_logits(
        self, variables: Variables, heads: dict[str, Features], key: Array
    ) -> dict[str, Array]:
        rates = zip(self.settings.heads, self.settings.dropout, jax.random.split(key), strict=False)
        inputs = {head: apply_dropout(heads[head], rate, key) for head, rate, key in rates}
        return {h: self._apply_network(f"{h}_classifier", variables, x) for h, x in inputs.items()}

    def _predict_soft_labels(
        self, variables: Variables, images: Images
    ) -> Float[Array, "batch identities"]:
        """Returns the teacher's probabilities in training mode, averaged with the mirror's."""
        both = _interleave(images, images[:, :, ::-1])
        (_, heads), _ = self.teacher.apply(variables["teacher"], both, mutable="batch_stats")
        logits = self._apply_network("teacher_classifier", variables, heads["primary"])
        return jax.nn.softmax(logits).reshape(len(images), -1, self.task.people).mean(axis=1)

    def _generate_images(
        self, variables: Variables, batch: Batch
    ) -> tuple[Code, Images, list[Images]]:
        """Returns a_i, s_i, and the images G(a_i, s_j), G(a_i, s_i) and G(a_i⁺, s_i).

        Both updates request all of them, so that the compiler computes them once.
        """
        both = _interleave(batch.images, batch.partners)
        codes = lax.stop_gradient(self.encode_appearance(variables, both)[0])
        code, partner_code = codes[::2], codes[1::2]
        real = self.prepare_gan_input(batch.images)
        structure = self._apply_network("structure", variables, real)
        codes = jnp.concatenate([code, code, partner_code])
        structures = jnp.concatenate([swap_batch_halves(structure), structure, structure])
        generated = self._apply_network("decoder", variables, codes, structures)
        return code, structure, jnp.split(generated, 3)

    def _compute_real_losses(
        self, variables: Variables, batch: Batch, key: Array
    ) -> tuple[Metrics, Any]:
        s, (erase_key, dropout_key) = self.settings, jax.random.split(key)
        images, labels = _interleave(batch.images, batch.partners), batch.people.repeat(2)
        erase = jax.vmap(lambda image, key: erase_image_rectangle(image, key, s.erase))
        erased = erase(images, split_key_per_example(erase_key, len(images)))
        _, heads, statistics = self.encode_appearance(variables, erased)
        logits = self._compute_logits(variables, heads, dropout_key)
        features, per_identity = heads["primary"], 2 * self.task.per_person
        terms = compute_identity_losses(s, features, logits["primary"], labels, per_identity)
        if s.fine_head:
            terms["fine"] = compute_cross_entropy(logits["fine"][::2], batch.people, s.smoothing)
        return terms, statistics

    def _compute_generated_losses(
        self, variables: Variables, batch: Batch, key: Array, ramped: bool
    ) -> Metrics:
        real = self.prepare_gan_input(batch.images)
        branch_key, dropout_key = jax.random.split(key)
        code, structure, generated = self._generate_images(variables, batch)
        swapped, from_itself, from_partner = generated
        frozen = lax.stop_gradient(variables)
        upsampled = self.restore_gan_output(swapped)
        (recoded, heads), (_, trained_heads) = apply_with_split_gradients(
            lambda network, images: self.encode_appearance({"network": network}, images)[:2],
            variables["network"] if ramped else frozen["network"],
            upsampled,
        )
        logits = self._compute_logits(frozen, heads, dropout_key)
        scores = self._apply_network("discriminator", variables, swapped)
        terms = {
            "reconstruction": losses.compute_l1_loss(from_itself, real),
            "partner_reconstruction": losses.compute_l1_loss(from_partner, real),
            "adversarial": losses.compute_adversarial_loss(scores),
            "generated_identity": compute_cross_entropy(logits["primary"], batch.people),
        }
        if not ramped:
            return terms

        restructured = self._encode_structure(variables, swapped, jax.random.bernoulli(branch_key))
        cycle_inputs = lax.stop_gradient(recoded), swap_batch_halves(restructured)
        cycled = self._apply_network("decoder", variables, *cycle_inputs)
        target_structure = lax.stop_gradient(swap_batch_halves(structure))
        terms["appearance_code"] = losses.compute_l1_loss(recoded, code)
        terms["structure_code"] = losses.compute_l1_loss(restructured, target_structure)
        terms["cycle"] = losses.compute_l1_loss(cycled, real)

        logits = self._compute_logits(variables, trained_heads, dropout_key)
        soft_labels = self._predict_soft_labels(variables, lax.stop_gradient(upsampled))
        terms["soft_labels"] = losses.compute_soft_label_loss(soft_labels, logits["primary"])
        if self.settings.fine_head:
            structure_labels = swap_batch_halves(batch.people)
            terms["generated_fine"] = compute_cross_entropy(logits["fine"], structure_labels)
        return terms

    def _encode_structure(
        self, variables: Variables, swapped: Images, trains_encoder: Array
    ) -> Images:
        """Returns Es(x̂). Its gradient reaches Es if `trains_encoder`, and otherwise G."""

        def stop_gradient_if(x: Array, condition: Array) -> Array:
            return jnp.where(condition, lax.stop_gradient(x), x)

        freeze_leaf = partial(stop_gradient_if, condition=~trains_encoder)
        encoder = jax.tree.map(freeze_leaf, variables["structure"])
        images = stop_gradient_if(swapped, trains_encoder)
        return self._apply_network("structure", {"structure": encoder}, images)

    def compute_loss(
        self, variables: Variables, batch: Batch, key: Array, generates: bool, ramped: bool
    ) -> Outcome:
        """Returns the student's loss. Terms with zero weight are skipped unless `ramped`."""
        s, (real_key, generated_key) = self.settings, jax.random.split(key)
        terms, statistics = self._compute_real_losses(variables, batch, real_key)
        if generates:
            terms |= self._compute_generated_losses(variables, batch, generated_key, ramped)
        ramp = losses.compute_ramp(jnp.divide(batch.step, self.task.steps), s.warm_up)
        weights = losses.compute_loss_weights(ramp)
        for name in ("soft_labels", "generated_fine"):
            weights[name] *= s.generated_weight
        weights["triplet"] = weights["identity"] * s.triplet_weight
        total: Scalar = jnp.stack([weights[name] * term for name, term in terms.items()]).sum()
        return Outcome(_DIRECTIONS * total, terms, {"network": statistics})

    def compute_discriminator_loss(self, variables: Variables, batch: Batch, key: Array) -> Outcome:
        _, _, (swapped, _, _) = self._generate_images(variables, batch)
        discriminate = partial(self._apply_network, "discriminator", variables)
        real = self.prepare_gan_input(batch.images)
        return Outcome(_DIRECTIONS * losses.compute_discriminator_loss(discriminate, real, swapped))
