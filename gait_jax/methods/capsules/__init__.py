"""STN and VSTN (Li and Yue): capsule networks with shared transformation matrices."""

from jaxtyping import Array, Scalar

from gait_jax.data.sampling import Batch
from gait_jax.methods.capsules.networks import CapsuleNet
from gait_jax.methods.capsules.settings import CapsuleSettings as Settings
from gait_jax.methods.method import Method, Task
from gait_jax.methods.metric_network import Parts, metric_method
from gait_jax.nn.losses import compute_margin_loss, compute_part_triplet_loss
from gait_jax.training.updates import Metrics


def build(settings: Settings, task: Task) -> Method:
    if settings.view is not None:
        task.require_views("VSTN")

    def compute_loss(features: Parts, norms: Array | None, batch: Batch) -> tuple[Scalar, Metrics]:
        triplet = compute_part_triplet_loss(features, task.per_person, settings.triplet_margin)
        if norms is None:
            return triplet, {"triplet": triplet}
        margin = compute_margin_loss(norms, batch.views)
        return triplet + settings.view_weight * margin, {"triplet": triplet, "margin": margin}

    network = CapsuleNet(settings, len(task.views), train=True)
    return metric_method(network, compute_loss, settings, task)
