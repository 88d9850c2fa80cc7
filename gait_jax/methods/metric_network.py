"""Methods with one network, one update and an optional cosine softmax over identities."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar
from pydantic import NonNegativeFloat

from gait_jax.data.sampling import Batch
from gait_jax.methods.method import Embedding, Method, MethodSettings, Task
from gait_jax.nn.layers import CosineClassifier, whole_batch
from gait_jax.nn.losses import compute_cosine_softmax_loss
from gait_jax.training.optimizers import Optimizer
from gait_jax.training.updates import Metrics, Outcome, Update, Variables

Parts = Float[Array, "batch parts features"]


class MetricSettings(MethodSettings):
    """`softmax_weight` is the weight of a cosine softmax loss over the training identities."""

    softmax_weight: NonNegativeFloat = 0.0
    optimizer: Optimizer = Optimizer()


def metric_method(
    network: nn.Module,
    loss_function: Callable[[Parts, Any, Batch], tuple[Scalar, Metrics]],
    settings: MetricSettings,
    task: Task,
) -> Method:
    """Returns a method that trains `network`, which must have a `train` field.

    Args:
        network: (images, views or None) -> unit features for each part, and auxiliary outputs.
        loss_function: (features, auxiliary outputs, batch) -> the loss, and its terms to log.
    """
    classifier = CosineClassifier(task.people)

    def init_variables(key: Array) -> Variables:
        network_key, classifier_key = jax.random.split(key)
        example = task.create_example()
        (features, _), network_variables = network.init_with_output(network_key, example, None)
        variables = {"network": dict(network_variables)}
        if settings.softmax_weight:
            variables["classifier"] = dict(classifier.init(classifier_key, features))
        return variables

    def compute_loss(variables: Variables, batch: Batch, key: Array) -> Outcome:
        (features, auxiliary), statistics = network.apply(
            variables["network"], batch.images, batch.views, mutable="batch_stats"
        )
        total, terms = loss_function(features, auxiliary, batch)
        if settings.softmax_weight:
            cosines, _ = classifier.apply(variables["classifier"], features, mutable="batch_stats")
            terms["softmax"] = compute_cosine_softmax_loss(cosines, batch.people)
            total += settings.softmax_weight * terms["softmax"]
        terms["spread"] = jnp.sqrt(whole_batch(features).var(axis=0).sum(axis=-1).mean())
        return Outcome(total, terms, {"network": statistics})

    def embed_images(variables: Variables, images: Any) -> Array:
        features, _ = network.clone(train=False).apply(variables["network"], images, None)
        return features.reshape(len(features), -1) / features.shape[1] ** 0.5

    trained_networks = ("network", "classifier") if settings.softmax_weight else ("network",)
    update = Update("train", trained_networks, compute_loss, settings.optimizer.build(task.steps))
    return Method(init_variables, (update,), {"features": Embedding(embed_images)})
