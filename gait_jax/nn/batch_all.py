"""The batch-all triplet loss of the gait baselines."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Scalar

from gait_jax.nn.losses import compute_distances


@jax.jit(static_argnames=("per_identity", "margin"))
def compute_batch_all_loss(
    features: Float[Array, "batch parts dim"], per_identity: int, margin: float
) -> Scalar:
    """Returns the mean of the nonzero [d(a, p) − d(a, n) + margin]₊, averaged over parts.

    The batch has `per_identity` consecutive examples per identity. Unlike in `triplet_loss`, an
    anchor also counts as a positive, which keeps unnormalized features `margin` apart.
    """
    indices = jnp.arange(len(features))
    identities = indices // per_identity
    positive_indices = per_identity * identities[:, None] + indices[None, :per_identity]

    def compute_part_loss(part: Array) -> Scalar:
        d = jnp.where(indices[:, None] == indices[None], 0, compute_distances(part, part))
        positive = jnp.take_along_axis(d, positive_indices, axis=1)
        negative = jnp.where(identities[:, None] == identities[None], jnp.inf, d)
        terms = jax.nn.relu(positive[:, :, None] - negative[:, None] + margin)
        return terms.sum() / jnp.maximum(jnp.count_nonzero(terms), 1)

    return jax.vmap(compute_part_loss, 1)(features).mean()
