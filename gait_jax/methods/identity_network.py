"""Image networks that train as identity classifiers, with optional triplet and center losses."""

from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Scalar
from PIL.Image import Resampling
from pydantic import NonNegativeFloat

from gait_jax.data.inputs import InputSpec
from gait_jax.data.inputs.images import ImageInput
from gait_jax.data.sampling import Batch
from gait_jax.errors import UserError
from gait_jax.methods.method import Embedding, Method, PictureMethodSettings, Task
from gait_jax.nn.appearance import Classifier
from gait_jax.nn.layers import unit, whole_batch
from gait_jax.nn.losses import compute_cross_entropy, compute_hard_triplet_loss
from gait_jax.training.optimizers import Decay, Optimizer, partition_optimizers
from gait_jax.training.updates import Outcome, Update, Variables

_CENTER_LEARNING_RATE = 0.5  # For the unweighted center loss.


class IdentitySettings(PictureMethodSettings):
    """The losses and the optimizer of an identity classifier.

    Attributes:
        smoothing: The label smoothing of the identity loss.
        triplet_weight, margin: The batch-hard triplet loss (Hermans et al., 2017).
        center_weight: The center loss (Wen et al., ECCV 2016).
        classifier_only: The first fraction of the run, in which only the classifier learns.
    """

    smoothing: Decay = 0.1
    triplet_weight: NonNegativeFloat = 0.0
    margin: NonNegativeFloat = 0.3
    center_weight: NonNegativeFloat = 0.0
    classifier_only: Decay = 0.0
    distance: Literal["euclidean", "cosine"] = "euclidean"
    optimizer: Optimizer = Optimizer(kind="adam_l2", weight_decay=5e-4, decay_all=True)

    def create_input_spec(self, data: Any) -> InputSpec:
        """Resizes as torchvision does, which the imported checkpoints were trained with."""
        return ImageInput(data.size, resampling=Resampling.BILINEAR)


def compute_center_loss(
    features: Float[Array, "batch dim"],
    centers: Float[Array, "identities dim"],
    identities: Int[Array, " batch"],
) -> Scalar:
    """Returns the batch mean of ‖f − c_y‖²."""
    return jnp.square(features - centers[identities]).sum(axis=1).mean()


def _build_optimizer(settings: IdentitySettings, steps: int) -> optax.GradientTransformation:
    optimizers = {"main": settings.optimizer}
    if settings.center_weight:
        learning_rate = _CENTER_LEARNING_RATE / settings.center_weight
        optimizers["centers"] = Optimizer(kind="sgd", rate=learning_rate, betas=(0, 0))

    def get_label(path: tuple[str, ...]) -> str:
        if "neck" in path and path[-1] == "bias":  # A BNNeck has no shift.
            return "frozen"
        return "centers" if path[-1] == "centers" else "main"

    optimizer = partition_optimizers(optimizers, get_label, steps)
    if not (frozen_steps := round(settings.classifier_only * steps)):
        return optimizer
    gate = optax.scale_by_schedule(lambda step: step >= frozen_steps)
    return optax.chain(optimizer, optax.masked(gate, {"network": True, "classifier": False}))


def create_identity_method(
    network: nn.Module, settings: IdentitySettings, task: Task, **fields: Any
) -> Method:
    """Returns a method that trains `network`, which must have a `train` field.

    Args:
        network: Images -> the features of the triplet and center losses, and the features that
            are classified and matched.
        fields: Further fields of the `Method`.
    """
    if settings.triplet_weight and task.per_person < 2:
        raise UserError(f"The triplet loss requires train.images >= 2, got {task.per_person}.")
    classifier = Classifier(task.people)

    def init_variables(key: Array) -> Variables:
        network_key, classifier_key, center_key = jax.random.split(key, 3)
        (pooled, features), variables = network.init_with_output(network_key, task.create_example())
        params = dict(classifier.init(classifier_key, features[:, None])["params"])
        if settings.center_weight:
            params["centers"] = jax.random.normal(center_key, (task.people, pooled.shape[1]))
        return {"network": dict(variables), "classifier": {"params": params}}

    def compute_loss(variables: Variables, batch: Batch, key: Array) -> Outcome:
        (pooled, features), statistics = network.apply(
            variables["network"], batch.images, mutable="batch_stats"
        )
        logits: Any = classifier.apply(variables["classifier"], features[:, None])
        terms = {"identity": compute_cross_entropy(logits, batch.people, settings.smoothing)}
        total = terms["identity"]
        if settings.triplet_weight:
            anchors, identities = whole_batch(pooled), whole_batch(batch.people)
            terms["triplet"] = compute_hard_triplet_loss(
                anchors, anchors, identities, settings.margin
            )
            total += settings.triplet_weight * terms["triplet"]
        if settings.center_weight:
            centers = variables["classifier"]["params"]["centers"]
            terms["center"] = compute_center_loss(pooled, centers, batch.people)
            total += settings.center_weight * terms["center"]
        terms["spread"] = jnp.sqrt(unit(whole_batch(features)).var(axis=0).sum())
        return Outcome(total, terms, {"network": statistics})

    def embed_images(variables: Variables, images: Array) -> Array:
        outputs: Any = network.clone(train=False).apply(variables["network"], images)
        return outputs[1]

    optimizer = _build_optimizer(settings, task.steps)
    update = Update("train", ("network", "classifier"), compute_loss, optimizer)
    embedding = Embedding(embed_images, distance=settings.distance)
    return Method(init_variables, (update,), {"features": embedding}, **fields)
