"""Features pooled from a network's maps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from gait_jax.features.settings import Deep
from gait_jax.features.stripes import compute_foreground_weights
from gait_jax.nn import dinov2, pretrained, resnet
from gait_jax.nn.convolution import Images
from gait_jax.nn.layers import unit


def load_backbone(settings: Deep) -> tuple[Callable[..., Any], PyTree]:
    """A function from (variables, images) to four stages' maps, and its variables."""
    if settings.kind == "dinov2":
        weights = dinov2.load_weights(settings.weights, settings.size)
        normalization = pretrained.read_normalization(settings.weights)
        return partial(dinov2.compute_stage_outputs, normalization=normalization), weights
    network, variables = resnet.load_resnet(settings.weights)
    return network.apply, variables


def _stripe_weights(stripes: int, rows: int) -> Float[np.ndarray, "stripes rows"]:
    """Each row's share in each stripe. A row on a border is shared."""
    fine = np.repeat(np.eye(rows, dtype=np.float32), stripes, axis=0)
    return fine.reshape(stripes, rows, rows).mean(axis=1)


def pool_stripes(maps: Sequence[Images], settings: Deep) -> Float[Array, "batch features"]:
    """Every stripe has unit length, and then every stage and number of stripes weighs the same."""
    blocks = []
    for stage in settings.stages:
        x = maps[stage - 1]
        batch, height, width, _ = x.shape
        columns = (
            compute_foreground_weights(width) if settings.foreground else np.ones(width, np.float32)
        )
        rows = jnp.sum(x * columns[None, None, :, None], axis=2)
        for count in settings.stripes:
            stripes = jnp.einsum("sh,bhc->bsc", _stripe_weights(count, height), rows)
            stripes = jnp.sign(stripes) * jnp.sqrt(abs(stripes)) if settings.root else stripes
            blocks.append(unit(unit(stripes).reshape(batch, -1)))
    return unit(jnp.concatenate(blocks, axis=1))
