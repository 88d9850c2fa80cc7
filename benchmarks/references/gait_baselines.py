"""GaitSet and GaitBase, in stock layers. Inputs are (batch, time, height, width)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.references.base import Losses, Reference
from benchmarks.references.layers import PartLinear, pool_stripes
from benchmarks.references.losses import CosineSoftmax, compute_triplet_loss
from gait_jax.data.sampling import Batch
from gait_jax.methods import gaitbase, gaitset
from gait_jax.model.config import Config


def merge_time(frames: Tensor) -> Tensor:
    """Returns the frames as channels-last images."""
    return frames.flatten(0, 1)[..., None].permute(0, 3, 1, 2)


def pool_time(maps: Tensor, batch_size: int) -> Tensor:
    """Returns each sequence's maximum. On a CPU, the pooling layer is faster than `max`."""
    sequences = maps.permute(0, 2, 3, 1).unflatten(0, (batch_size, -1))
    if maps.is_cuda:
        return sequences.max(1).values.permute(0, 3, 1, 2)
    columns = sequences.flatten(2, 3).permute(0, 3, 1, 2)
    pooled = functional.max_pool2d(columns, (columns.shape[2], 1))
    return pooled.permute(0, 2, 3, 1).reshape(batch_size, *sequences.shape[2:]).permute(0, 3, 1, 2)


def pool_pyramid(maps: Tensor, strip_counts: tuple[int, ...]) -> Tensor:
    scales = [pool_stripes(maps, n, "mean") + pool_stripes(maps, n, "max") for n in strip_counts]
    return torch.cat(scales, 1)


def build_set_stage(inputs: int, width: int, first_size: int, pool: bool) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, width, first_size, padding=first_size // 2, bias=False),
        nn.LeakyReLU(inplace=True),
        nn.Conv2d(width, width, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.LeakyReLU(inplace=True),
    )


class GaitSet(nn.Module):
    def __init__(self, settings: gaitset.Settings) -> None:
        super().__init__()
        self.pyramid, widths = settings.pyramid, settings.widths
        self.stem = build_set_stage(1, widths[0], 5, pool=True)
        self.stages = nn.ModuleList(
            nn.ModuleList(build_set_stage(*widths[i : i + 2], 3, pool=i == 0) for _ in range(2))
            for i in range(2)
        )
        self.head = PartLinear(2 * sum(settings.pyramid), widths[2], settings.features)

    def forward(self, frames: Tensor) -> Tensor:
        x = self.stem(merge_time(frames))
        global_maps = pool_time(x, len(frames))
        for frame_stage, global_stage in self.stages:
            x = frame_stage(x)
            set_maps = pool_time(x, len(frames))
            global_maps = global_stage(global_maps) + set_maps
        parts = [pool_pyramid(maps, self.pyramid) for maps in (set_maps, global_maps)]
        return self.head(torch.cat(parts, 1))


def build_conv_norm(inputs: int, width: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *build_conv_norm(inputs, width, 3, stride),
            nn.ReLU(inplace=True),
            *build_conv_norm(width, width, 3),
        )
        changes_shape = stride > 1 or inputs != width
        self.shortcut = nn.Sequential(
            *build_conv_norm(inputs, width, 1, stride) if changes_shape else ()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x).add_(self.shortcut(x)).relu_()


class GaitBase(nn.Module):
    def __init__(self, settings: gaitbase.Settings) -> None:
        super().__init__()
        self.part_count, width = settings.parts, settings.widths[0]
        self.backbone = nn.Sequential(*build_conv_norm(1, width, 3), nn.ReLU(inplace=True))
        for _, stage, index in settings.iterate_blocks():
            stride = 1 if index else settings.strides[stage]
            self.backbone.append(ResidualBlock(width, settings.widths[stage], stride))
            width = settings.widths[stage]
        self.head = PartLinear(settings.parts, width, settings.features)

    def forward(self, frames: Tensor) -> Tensor:
        maps = pool_time(self.backbone(merge_time(frames)), len(frames))
        return self.head(pool_pyramid(maps, (self.part_count,)))


class PartReference(Reference):
    """A `network` of part features, with the batch-all triplet loss."""

    def compute_triplet_loss(self, features: Tensor) -> Tensor:
        margin = self.settings.triplet_margin
        return compute_triplet_loss(features, self.per_identity, margin, include_anchor=True)

    def embed(self, frames: Tensor) -> Tensor:
        return self.network(frames)


class GaitSetReference(PartReference):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.network = GaitSet(self.settings)

    def loss(self, batch: Batch) -> Losses:
        return {"loss": self.compute_triplet_loss(self.network(batch.images))}


class GaitBaseReference(PartReference):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.network = GaitBase(self.settings)
        self.classifier = CosineSoftmax(
            self.settings.parts, self.settings.features, self.identity_count
        )

    def loss(self, batch: Batch) -> Losses:
        features = self.network(batch.images)
        triplet = self.compute_triplet_loss(features)
        softmax = self.classifier(features, batch.people)
        return {"loss": triplet + softmax, "triplet": triplet, "softmax": softmax}
