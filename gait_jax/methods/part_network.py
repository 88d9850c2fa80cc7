"""The training recipe that the gait baselines share: part features and a batch-all triplet loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Scalar
from pydantic import NonNegativeFloat

from gait_jax.data.inputs.frames import Frames
from gait_jax.data.sampling import Batch
from gait_jax.methods.method import Embedding, Method, SequenceMethodSettings, Task
from gait_jax.nn.batch_all import compute_batch_all_loss
from gait_jax.nn.foreign import CheckpointLayout
from gait_jax.nn.layers import get_compute_dtype, unit, whole_batch
from gait_jax.training.optimizers import Optimizer
from gait_jax.training.updates import Outcome, Update, Variables


class PartNetworkSettings(SequenceMethodSettings):
    """`triplet_margin` applies to the Euclidean distances of each part's unnormalized features."""

    triplet_margin: NonNegativeFloat = 0.2
    optimizer: Optimizer = Optimizer(
        kind="sgd", rate=0.1, nesterov=False, weight_decay=5e-4, decay_all=True
    )


class Classifier(NamedTuple):
    """A training head on the part features, and its loss: (outputs, identities) -> scalar."""

    module: nn.Module
    compute_loss: Callable[[Array, Array], Scalar]


def resample_kernels(variables: dict[str, Any], key: Array) -> dict[str, Any]:
    """Gives kernels the Xavier initialization that the published learning rates assume.

    A stack of per-part matrices has the fans that PyTorch computes for (parts, inputs, outputs),
    which makes it about ten times smaller than Xavier's rule for each matrix would.
    """
    leaves = flatten_dict(variables)
    for index, (path, leaf) in enumerate(leaves.items()):
        if path[-1] == "centres":  # (parts, outputs, inputs)
            axes = (2, 0)
        elif path[-1] == "kernel":
            axes = (1, 0) if leaf.ndim == 3 else (-2, -1)
        else:
            continue
        initialize = nn.initializers.xavier_uniform(*axes)
        leaves[path] = initialize(jax.random.fold_in(key, index), leaf.shape)
    return unflatten_dict(leaves)


def build_part_method(
    create_network: Callable[[bool], nn.Module],
    settings: PartNetworkSettings,
    task: Task,
    checkpoint_layout: CheckpointLayout,
    classifier: Classifier | None = None,
) -> Method:
    """Returns a method whose loss is the triplet loss, plus that of any `classifier`.

    Args:
        create_network: `train` -> a module that maps (pixels, mask) to (batch, parts, features).
    """

    def initialize_variables(key: Array) -> Variables:
        features, network = create_network(True).init_with_output(key, *task.create_example())
        variables = {"network": network}
        if classifier:
            variables["classifier"] = classifier.module.init(key, features)
        return resample_kernels(variables, key)

    def compute_loss(variables: Variables, batch: Batch, key: Array) -> Outcome:
        pixels = batch.images.pixels.astype(get_compute_dtype())
        # In training, the repeated frames of a short sequence count as valid.
        features, statistics = create_network(True).apply(
            variables["network"], pixels, jnp.ones_like(batch.images.mask), mutable="batch_stats"
        )
        gathered = whole_batch(features)
        losses = {
            "triplet": compute_batch_all_loss(gathered, task.per_person, settings.triplet_margin)
        }
        if classifier:
            outputs, _ = classifier.module.apply(
                variables["classifier"], features, mutable="batch_stats"
            )
            losses["softmax"] = classifier.compute_loss(outputs, batch.people)
        spread = jnp.sqrt(unit(gathered).var(axis=0).sum(axis=-1).mean())
        total = jnp.stack(list(losses.values())).sum()
        return Outcome(total, losses | {"spread": spread}, {"network": statistics})

    def embed_frames(variables: Variables, frames: Frames) -> Any:
        pixels = frames.pixels.astype(get_compute_dtype())
        return create_network(False).apply(variables["network"], pixels, frames.mask)

    networks = ("network", "classifier") if classifier else ("network",)
    update = Update("train", networks, compute_loss, settings.optimizer.build(task.steps))
    embeddings = {"features": Embedding(embed_frames, distance="parts")}
    return Method(initialize_variables, (update,), embeddings, checkpoint_layout=checkpoint_layout)
