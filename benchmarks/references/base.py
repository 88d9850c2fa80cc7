"""Base classes of the reference implementations: networks, a training step and an embedding."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn

from benchmarks.references.layers import normalize_l2
from benchmarks.references.losses import CosineSoftmax
from gait_jax.data.sampling import Batch
from gait_jax.experiment.scaling.workload import get_identity_count
from gait_jax.model.config import Config
from gait_jax.training.optimizers import Optimizer

Losses = dict[str, Tensor]


def build_optimizer(
    settings: Optimizer, *groups: tuple[float, Iterable[Tensor]]
) -> torch.optim.Optimizer:
    """Returns a fused optimizer, at the initial learning rate times each group's factor."""
    rate = settings.rate / 25 if settings.schedule == "one_cycle" else settings.rate
    split = []
    for factor, parameters in groups:
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        for decays in (True, False):
            params = [parameter for parameter in trainable if (parameter.ndim > 1) == decays]
            decay = settings.weight_decay * (decays or settings.decay_all)
            split += [{"params": params, "lr": factor * rate, "weight_decay": decay}] * bool(params)
    if settings.kind == "sgd":
        momentum = settings.betas[0]
        nesterov = settings.nesterov and bool(momentum)
        return torch.optim.SGD(split, momentum=momentum, nesterov=nesterov, fused=True)
    optimizer_type = {"adam": torch.optim.AdamW, "adam_l2": torch.optim.Adam}[settings.kind]
    return optimizer_type(split, betas=settings.betas, fused=True)


def get_optimized_parameters(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def minimize_loss(loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
    """Takes one step on `loss`, computing only the gradients that `optimizer` needs."""
    loss.backward(inputs=get_optimized_parameters(optimizer))
    optimizer.step()
    optimizer.zero_grad()


@contextmanager
def freeze_networks(*networks: nn.Module) -> Iterator[None]:
    """Disables gradients for the parameters of `networks` inside the context."""
    trainable = [
        parameter
        for network in networks
        for parameter in network.parameters()
        if parameter.requires_grad
    ]
    for parameter in trainable:
        parameter.requires_grad_(False)
    yield
    for parameter in trainable:
        parameter.requires_grad_(True)


class Reference(nn.Module):
    """By default, a step is one update by `loss`, which returns the total as "loss".

    Attributes:
        passes: The methods that mixed precision and torch.compile wrap.
        compile_mode: CUDA graphs suit a step of one forward and one backward pass.
    """

    passes: ClassVar[tuple[str, ...]] = ("loss",)
    compile_mode: ClassVar[str] = "reduce-overhead"

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.settings, self.size = config.method, config.data.size
        self.identity_count, self.per_identity = (
            get_identity_count(config),
            config.train.examples_per_identity,
        )

    def make_optimizers(self) -> None:
        """Called once the weights are on their device."""
        self.optimizer = build_optimizer(self.settings.optimizer, (1, self.parameters()))

    def step(self, batch: Batch, step: int) -> Losses:
        """Runs one training step, and returns losses under gait_jax's metric names."""
        losses = self.loss(batch)
        minimize_loss(losses["loss"], self.optimizer)
        return {f"train/{name}": value for name, value in losses.items()}

    def is_random(self, loss: str) -> bool:
        """Returns whether `loss` depends on random values that differ between implementations."""
        return False


class MetricReference(Reference):
    """A `network` with unit features per part, a metric loss, and an optional softmax."""

    def __init__(self, config: Config, network: nn.Module, parts: int, dim: int) -> None:
        super().__init__(config)
        self.network = network
        if self.settings.softmax_weight:
            self.classifier = CosineSoftmax(parts, dim, self.identity_count)

    def loss(self, batch: Batch) -> Losses:
        features, auxiliary = self.network(batch.images, batch.views)
        losses = self.compute_metric_losses(features, auxiliary, batch)
        if weight := self.settings.softmax_weight:
            losses["softmax"] = self.classifier(features, batch.people)
            losses["loss"] = losses["loss"] + weight * losses["softmax"]
        return losses

    def embed(self, images: Tensor) -> Tensor:
        return normalize_l2(self.network(images, None)[0].flatten(1))
