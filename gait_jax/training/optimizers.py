"""Config keys for optimizers and their learning rate schedules."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import optax
from flax.traverse_util import path_aware_map
from pydantic import Field, NonNegativeFloat, PositiveFloat

from gait_jax.settings import Settings

Decay = Annotated[float, Field(ge=0, lt=1)]


def _create_kernel_mask(params: optax.Params) -> optax.Params:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def _get_matrix_axes(leaf: Any) -> optax.contrib.MuonDimensionNumbers | None:
    """Returns the input and output axes of a kernel. One of three axes has a matrix per part."""
    input_axes = (1,) if leaf.ndim == 3 else tuple(range(leaf.ndim - 1))
    return optax.contrib.MuonDimensionNumbers(input_axes, leaf.ndim - 1) if input_axes else None


class Optimizer(Settings):
    """An optimizer's settings.

    Attributes:
        kind: `adam` decouples the decay, and `adam_l2` adds it to the gradient. The momentum of
            `sgd` is the first of `betas`. `muon` orthogonalizes the updates of kernels, scales
            them to Adam's size, and uses `adam` for the other parameters.
        nesterov: Applies to `sgd`.
        decay_all: Applies weight decay to biases and scales too, instead of only to kernels.
        schedule: `one_cycle` rises to `rate` over the first tenth of the run, then falls to zero.
            `trapezoid` is `constant`, with a linear decay to zero over the last 70%.
        drops: Fractions of the run at which a `constant` rate is divided by ten.
        warmup: The fraction of the run over which the rate rises linearly from a tenth.
    """

    kind: Literal["adam", "adam_l2", "sgd", "muon"] = "adam"
    rate: PositiveFloat = 1e-3
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    nesterov: bool = True
    weight_decay: NonNegativeFloat = 0.0
    decay_all: bool = False
    schedule: Literal["constant", "one_cycle", "trapezoid"] = "constant"
    drops: tuple[Decay, ...] = ()
    warmup: Decay = 0.0

    def create_schedule(self, steps: int) -> optax.Schedule:
        if self.schedule == "one_cycle":
            schedule = optax.warmup_cosine_decay_schedule(
                self.rate / 25, self.rate, steps // 10, max(steps, 1)
            )
        elif self.schedule == "trapezoid":
            decay_steps = round(0.7 * steps)
            schedule = optax.linear_schedule(self.rate, 0, decay_steps, steps - decay_steps)
        else:
            drops = {round(fraction * steps): 0.1 for fraction in self.drops}
            schedule = optax.piecewise_constant_schedule(self.rate, drops)
        if not (warmup_steps := round(self.warmup * steps)):
            return schedule
        warmup = optax.linear_schedule(0.1, 1, warmup_steps)
        return lambda step: warmup(step) * schedule(step)

    def build(self, steps: int) -> optax.GradientTransformation:
        """Returns the optax transformation for an update that runs `steps` times."""
        schedule, mask = (
            self.create_schedule(steps),
            None if self.decay_all else _create_kernel_mask,
        )
        if self.kind == "adam":
            return optax.adamw(schedule, *self.betas, weight_decay=self.weight_decay, mask=mask)
        if self.kind == "muon":
            return optax.contrib.muon(
                schedule,
                weight_decay=self.weight_decay,
                adam_b1=self.betas[0],
                adam_b2=self.betas[1],
                adam_weight_decay=self.weight_decay * self.decay_all,
                muon_weight_dimension_numbers=functools.partial(jax.tree.map, _get_matrix_axes),
                consistent_rms=0.2,
            )
        return optax.chain(
            optax.add_decayed_weights(self.weight_decay, mask),
            optax.sgd(schedule, self.betas[0], self.nesterov)
            if self.kind == "sgd"
            else optax.adam(schedule, *self.betas),
        )

    def scale_learning_rate(self, factor: float) -> "Optimizer":
        return self.model_copy(update={"rate": factor * self.rate})


def partition_optimizers(
    optimizers: dict[str, Optimizer], get_label: Callable[[tuple[Any, ...]], str], steps: int
) -> optax.GradientTransformation:
    """Combines `optimizers`. `get_label` maps a parameter path to one of its keys or "frozen"."""
    transformations = {name: optimizer.build(steps) for name, optimizer in optimizers.items()}
    return optax.partition(
        transformations | {"frozen": optax.set_to_zero()},
        lambda params: path_aware_map(lambda path, _: get_label(path), params),
    )
