"""DCapNet (Yang et al.): view capsules for re-identification with no data from the target."""

from jaxtyping import Array, Scalar

from gait_jax.data.sampling import Batch
from gait_jax.errors import UserError
from gait_jax.methods.dcapnet.losses import compute_quadruplet_loss
from gait_jax.methods.dcapnet.networks import DCapNet
from gait_jax.methods.dcapnet.settings import DCapNetSettings as Settings
from gait_jax.methods.method import Method, Task
from gait_jax.methods.metric_network import Parts, metric_method
from gait_jax.nn.layers import whole_batch
from gait_jax.nn.losses import compute_margin_loss
from gait_jax.training.updates import Metrics


def build(settings: Settings, task: Task) -> Method:
    if task.per_person < 2:
        raise UserError(f"train.images is {task.per_person}, but the quadruplet loss requires 2.")

    def compute_loss(features: Parts, norms: Array, batch: Batch) -> tuple[Scalar, Metrics]:
        quadruplet = compute_quadruplet_loss(whole_batch(features[:, 0]), whole_batch(batch.people))
        total, terms = settings.quadruplet_weight * quadruplet, {"quadruplet": quadruplet}
        if settings.margin_weight:
            terms["margin"] = compute_margin_loss(norms, batch.views)
            total += settings.margin_weight * terms["margin"]
        return total, terms

    return metric_method(DCapNet(settings, train=True), compute_loss, settings, task)
