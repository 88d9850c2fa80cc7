"""Draws a loader's global batch as the training step does."""

import jax
import numpy as np

from gait_jax.data.sampling import derive_step_keys
from gait_jax.nn.layers import DEVICE_AXIS
from gait_jax.training.devices import Devices


def draw_global_batch(loader, device_count=1, step=1, seed=7):
    *_, data = loader.iterate_inputs(seed, range(1, step + 1), Devices(device_count))
    draw_shards = jax.vmap(
        lambda data: loader.draw_batch(data, derive_step_keys(seed, step)[0], step),
        axis_name=DEVICE_AXIS,
    )
    shards = jax.jit(draw_shards)(jax.device_get(data))
    return jax.tree.map(np.concatenate, shards._replace(step=None))
