"""The formulas of DG-Net's losses."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from gait_jax.nn.convolution import Images

_RAMP_PER_RUN = 50  # 0.0005 a step, in a run of 100,000.


def compute_ramp(progress: Scalar, warm_up: float) -> Scalar:
    """Returns the ramp value r at `progress`, the completed fraction of the run."""
    return _RAMP_PER_RUN * jax.nn.relu(progress - warm_up)


def compute_loss_weights(r: Scalar) -> dict[str, Scalar | float]:
    """Returns the weight of each term of the student's and generator's loss at ramp value `r`."""
    w, code_weight = jnp.minimum(r, 2), jnp.minimum(r, 1)
    return {
        "identity": 2.0,  # 1 for each image, and 1 for its partner.
        "fine": 0.2 * w,
        "reconstruction": 5.0,
        "partner_reconstruction": 5.0,
        "adversarial": 1.0,
        "generated_identity": 0.5,
        "appearance_code": code_weight,
        "structure_code": code_weight,
        "cycle": w,
        "soft_labels": w,
        "generated_fine": 0.2 * w,
    }


def compute_l1_loss(a: Array, b: Array) -> Scalar:
    return jnp.abs(a - b).mean(dtype=jnp.float32)


def compute_soft_label_loss(
    teacher: Float[Array, "batch identities"], logits: Float[Array, "batch stripes identities"]
) -> Scalar:
    """Returns KL(teacher ‖ softmax(logits)), averaged over examples and stripes."""
    return optax.losses.kl_divergence(jax.nn.log_softmax(logits), teacher[:, None]).mean()


def _compute_squared_error(scores: Sequence[Images], target: float) -> Scalar:
    return jnp.stack([jnp.square(scale_scores - target).mean() for scale_scores in scores]).sum()


def compute_adversarial_loss(fake_scores: Sequence[Images]) -> Scalar:
    """Returns Σ_scales 2 mean (D(x̂) − 1)²."""
    return 2 * _compute_squared_error(fake_scores, 1.0)


def compute_discriminator_loss(
    discriminate: Callable[[Images], list[Images]], real: Images, fake: Images
) -> Scalar:
    """Returns Σ_scales mean D(x̂)² + mean (D(x) − 1)², plus 0.01 ‖∇ₓ ΣD(x)‖² per real image."""
    real_scores, pull_back = jax.vjp(discriminate, real)
    (gradient,) = pull_back([jnp.ones_like(scale_scores) for scale_scores in real_scores])
    penalty = 0.01 * jnp.square(gradient).sum() / len(real)
    fake_loss = _compute_squared_error(discriminate(fake), 0.0)
    return fake_loss + _compute_squared_error(real_scores, 1.0) + penalty
