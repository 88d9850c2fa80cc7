"""OSNet's plain variant, in stock layers."""

from torch import Tensor, nn

from benchmarks.references.base import Reference
from benchmarks.references.layers import ImageNetScaling, PartLinear, pool_stripes
from gait_jax.model.config import Config


def build_conv_norm(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def build_stream(width: int, depth: int) -> nn.Sequential:
    layers = []
    for _ in range(depth):
        layers.append(nn.Conv2d(width, width, 1, bias=False))
        layers += [*build_conv_norm(width, width, 3, groups=width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class OmniScaleBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        width = outputs // 4
        self.reduce = nn.Sequential(*build_conv_norm(inputs, width), nn.ReLU(inplace=True))
        self.streams = nn.ModuleList(build_stream(width, depth) for depth in range(1, 5))
        self.gate = nn.Sequential(
            nn.Linear(width, width // 16), nn.ReLU(), nn.Linear(width // 16, width), nn.Sigmoid()
        )
        self.expand = nn.Sequential(*build_conv_norm(width, outputs))
        self.shortcut = nn.Sequential(
            *build_conv_norm(inputs, outputs) if inputs != outputs else ()
        )

    def forward(self, x: Tensor) -> Tensor:
        reduced, total = self.reduce(x), None
        for stream in self.streams:
            y = stream(reduced)
            gate = self.gate(pool_stripes(y, 1, "mean")[:, 0])[:, :, None, None]
            total = y * gate if total is None else total.addcmul_(y, gate)
        return self.expand(total).add_(self.shortcut(x)).relu_()


def build_network(width_factor: float) -> nn.Sequential:
    inputs, *widths = (round(width_factor * width) for width in (64, 256, 384, 512))
    layers = [ImageNetScaling(), *build_conv_norm(3, inputs, 7, 2), nn.ReLU(inplace=True)]
    layers.append(nn.MaxPool2d(3, 2, 1))
    pools = nn.AvgPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)
    for width, pool in zip(widths, pools, strict=True):
        layers += [OmniScaleBlock(inputs, width), OmniScaleBlock(width, width)]
        layers += [*build_conv_norm(width, width), nn.ReLU(inplace=True), pool]
        inputs = width
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(inputs, 512), nn.BatchNorm1d(512), nn.ReLU()
    )


class OSNetReference(Reference):
    """Only the embedding is a benchmark case, so there is no training step."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.network = build_network(self.settings.width)
        self.classifier = PartLinear(1, 512, self.identity_count)

    def embed(self, images: Tensor) -> Tensor:
        return self.network(images)
