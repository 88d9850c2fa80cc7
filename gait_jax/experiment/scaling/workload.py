"""Runs a method's training step in isolation, on one batch of random noise."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from gait_jax.data.sampling import Batch
from gait_jax.methods.method import Method
from gait_jax.model.config import Config
from gait_jax.nn.layers import get_device_shard
from gait_jax.training.devices import Devices
from gait_jax.training.step_queue import StepQueue
from gait_jax.training.updates import (
    Metrics,
    State,
    Update,
    create_initial_state,
    select_due_updates,
)

# Classifier sizes are those of CASIA-B and Market-1501.
_IDENTITY_COUNTS, VIEW_COUNT = {"silhouettes": 74, "images": 751}, 11


def get_identity_count(config: Config) -> int:
    return _IDENTITY_COUNTS[config.data.modality]


def build_without_data(config: Config) -> Method:
    return config.build(get_identity_count(config), [str(view) for view in range(VIEW_COUNT)])


def create_random_state(method: Method, seed: int) -> State:
    """Returns a randomly initialized state in host memory, without reading any file."""
    create_state = jax.jit(lambda key: create_initial_state(method.init(key), method.updates))
    return jax.device_get(create_state(jax.random.key(seed)))


def create_noise_batch(config: Config, batch_size: int) -> Batch:
    rng, input_spec = np.random.default_rng(config.seed), config.create_input_spec()
    shapes = (
        input_spec.get_example_shape(config.train),
        (input_spec.get_baseline() or input_spec).get_example_shape(),
    )
    pixels, partners = (rng.random((batch_size, *shape), np.float32) for shape in shapes)
    images = input_spec.wrap_pixels(pixels)  # type: ignore[arg-type]
    group_indices = np.arange(batch_size, dtype=np.int32) // config.train.examples_per_identity
    identities = group_indices % get_identity_count(config)
    views, partner_views = rng.integers(2, size=(2, batch_size), dtype=np.int32)
    return Batch(images, identities, views, partners, partner_views)  # type: ignore[arg-type]


def shard_batch(batch: Batch, key: Array, step: Array) -> Batch:
    return Batch(*jax.tree.map(get_device_shard, batch[:-1]), step=step)  # type: ignore[call-arg,misc]


def get_last_cycle(step: int, updates: Sequence[Update]) -> range:
    """Returns the steps of the last full cycle of `updates` up to `step`, or of the first cycle."""
    period = math.lcm(*(update.every for update in updates))
    last = max(step // period, 1) * period
    return range(last - period + 1, last + 1)


class Workload:
    """Repeats the cycle `steps`. `draw_batch` returns a device's shard of the batch from `data`."""

    def __init__(
        self,
        updates: Sequence[Update],
        state: State,
        data: Any,
        devices: Devices,
        steps: range,
        draw_batch: Callable[[Any, Array, Array], Any] = shard_batch,
    ) -> None:
        self.steps, self.devices = steps, devices
        self.updates = [select_due_updates(updates, step) for step in steps]
        self.state, self._data, self._seed = devices.replicate((state, data, np.uint32(0)))
        self._calls: Sequence[tuple[Callable[..., Any], Any]] = [
            (devices.compile_step(updates, draw_batch), devices.replicate(np.int32(step)))
            for updates, step in zip(self.updates, steps, strict=True)
        ]

    def compile(self) -> list[jax.stages.Compiled]:
        """Returns each step's compiled program. Steps with the same updates share one."""
        programs = {
            train_step: train_step.lower(self.state, self._data, self._seed, step).compile()  # type: ignore[attr-defined]
            for train_step, step in dict(self._calls).items()
        }
        return [programs[train_step] for train_step, _ in self._calls]

    def run_step(self, index: int) -> Metrics:
        train_step, step = self._calls[index]
        self.state, metrics = train_step(self.state, self._data, self._seed, step)
        return metrics

    def run(self, cycle_count: int) -> Metrics:
        """Dispatches steps as the training loop does. Returns the last step's metrics."""
        queue, metrics = StepQueue(), {}
        for index in [*range(len(self.steps))] * cycle_count:
            queue.add_step(index, metrics := self.run_step(index))
        return jax.block_until_ready((self.state, metrics))[1]
