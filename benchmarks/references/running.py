"""The PyTorch side of a case, with channels-last convolutions.

A GPU runs bfloat16 autocast. A CPU runs float32, or autocast if it has native bfloat16 and that is
faster for the case. The outputs that a CPU returns for comparison are always those of float32.
"""

import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._functorch import config as functorch_config
from torch.nn import functional

from benchmarks.references import weights
from benchmarks.references.base import Reference
from benchmarks.references.capsules import CapsuleReference
from benchmarks.references.dcapnet import DCapNetReference
from benchmarks.references.dgnet import StudentReference
from benchmarks.references.dual_attention import TeacherReference
from benchmarks.references.gait_baselines import GaitBaseReference, GaitSetReference
from benchmarks.references.gait_gan import GanReference
from benchmarks.references.layers import fold_batch_norms
from benchmarks.references.osnet import OSNetReference
from benchmarks.references.strips import StripReference
from benchmarks.workload import Runner, Weights, Workload, uses_frames, uses_images
from gait_jax.data import templates
from gait_jax.data.sampling import Batch
from gait_jax.model.config import Config

REFERENCES: dict[str, Callable[[Config], Reference]] = {
    "capsules": CapsuleReference,
    "gait_gan": GanReference,
    "strips": StripReference,
    "dual_attention": TeacherReference,
    "dgnet": StudentReference,
    "dcapnet": DCapNetReference,
    "gaitset": GaitSetReference,
    "gaitbase": GaitBaseReference,
    "osnet": OSNetReference,
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build_reference(config: Config, values: Weights, train: bool = True) -> Reference:
    reference = REFERENCES[config.method.name](config)
    weights.load_weights(reference, values)
    fold_batch_norms(reference if train else reference.eval())
    for layer in reference.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            layer.to(memory_format=torch.channels_last)
    return reference.to(DEVICE)


@dataclass
class Precision:
    """Whether the functions that `_wrap_compiled` returned now run in bfloat16 autocast."""

    autocast: bool = DEVICE == "cuda"


def _wrap_compiled(
    function: Callable[..., Any], compile_mode: str | None, precision: Precision
) -> Callable[..., Any]:
    if compile_mode:
        # The student goes back through one graph twice, which donated buffers would forbid.
        functorch_config.donated_buffer = compile_mode != "default"
        # A worker compiles the same methods for many cases, and must not fall back to eager mode.
        torch.compiler.config.recompile_limit = 64
        function = torch.compile(function, mode=compile_mode, dynamic=False)
    mixed = torch.autocast(DEVICE, torch.bfloat16)(function)
    return lambda *args, **kwargs: (mixed if precision.autocast else function)(*args, **kwargs)


def _copy_to_device(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array).to(DEVICE)
    return tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


def _copy_batch_to_device(workload: Workload) -> Batch:
    batch = workload.create_batch()
    if not uses_frames(workload.case.config):
        return Batch(*map(_copy_to_device, batch[:-1]))
    frames = torch.from_numpy(batch.images.pixels[..., 0]).to(DEVICE)
    return Batch(frames, _copy_to_device(batch.people), _copy_to_device(batch.views), None, None)


class Training:
    """Takes a workload's steps, on one batch that stays on the device."""

    def __init__(self, workload: Workload, compiled: bool = False) -> None:
        self.reference = reference = build_reference(
            workload.case.config, workload.create_weights()
        )
        reference.make_optimizers()
        self.precision = Precision()
        for name in reference.passes:
            mode = reference.compile_mode if compiled else None
            setattr(reference, name, _wrap_compiled(getattr(reference, name), mode, self.precision))
        self.batch = _copy_batch_to_device(workload)
        self.cycle, self.compiled = workload.cycle, compiled

    def _step(self, step: int) -> dict[str, Tensor]:
        if self.compiled:
            torch.compiler.cudagraph_mark_step_begin()
        return self.reference.step(self.batch, step)

    def start(self) -> dict[str, float]:
        losses = self._step(self.cycle[0])
        return {
            name: loss.item() for name, loss in losses.items() if not self.reference.is_random(name)
        }

    def run(self, cycles: int) -> None:
        for step in [*self.cycle] * cycles:
            self._step(step)
        if DEVICE == "cuda":
            torch.cuda.synchronize()


def _preprocess_pixels(pixels: Tensor, config: Config) -> Tensor:
    """Converts stored `pixels` to network inputs."""
    if uses_images(config):
        return pixels.permute(0, 3, 1, 2) / 255
    size = config.data.size
    images = templates.crop_columns(pixels, size) / 255
    if images.shape[2:] == size:
        return images
    shrinks = size[0] < images.shape[2] or size[1] < images.shape[3]
    return functional.interpolate(images, size, mode="bilinear", antialias=shrinks)


def _build_embedding_runner(workload: Workload, compiled: bool, precision: Precision) -> Runner:
    config, pixels = workload.case.config, workload.create_pixels()
    reference = build_reference(config, workload.create_weights(), train=False)
    features = _wrap_compiled(
        lambda pixels: reference.embed(_preprocess_pixels(pixels, config)),
        "reduce-overhead" if compiled else None,
        precision,
    )

    @torch.inference_mode()
    def embed() -> np.ndarray:
        return features(torch.from_numpy(pixels).to(DEVICE)).float().cpu().numpy()

    return Runner(lambda: {"features": embed()}, lambda count: [embed() for _ in range(count)])


def has_native_cpu_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def _select_faster_precision(runner: Runner, precision: Precision) -> Runner:
    """Returns a runner that starts in float32, and then times both precisions to keep one."""

    def measure_seconds(autocast: bool) -> float:
        precision.autocast = autocast
        return min(timeit.repeat(lambda: runner.run(1), number=1, repeat=3))

    def start() -> Mapping[str, Any]:
        outputs = runner.start()
        precision.autocast = min((False, True), key=measure_seconds)
        return outputs

    return Runner(start, runner.run)


def build_runner(workload: Workload, compiled: bool = False) -> Runner:
    torch.set_flush_denormal(True)  # As XLA does. Denormal numbers would slow a CPU down.
    if DEVICE == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    if workload.case.row_count:
        precision = Precision()
        runner = _build_embedding_runner(workload, compiled, precision)
    else:
        training = Training(workload, compiled)
        precision, runner = training.precision, Runner(training.start, training.run)
    if DEVICE == "cpu" and has_native_cpu_bfloat16():
        return _select_faster_precision(runner, precision)
    return runner
