"""The one representation of a trained model, and inference with it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from PIL.Image import Image

from gait_jax.data.dataset import SplitDataset
from gait_jax.data.inputs import Block, InputSpec, batch_frames
from gait_jax.errors import TrainingError
from gait_jax.evaluation.verification import Calibration
from gait_jax.methods.method import Embedding, Method
from gait_jax.model.config import Config
from gait_jax.model.workdir import Origin
from gait_jax.training.devices import Devices
from gait_jax.training.progress import Progress
from gait_jax.training.updates import Variables

_MAX_DECODED_IMAGES = 256
Compiled = Callable[..., np.ndarray]  # (A block's arrays, further arrays) -> a row per input.
Features = Float[np.ndarray, "inputs parts features"]


@dataclass(frozen=True)
class _CompiledEmbedding:
    function: Compiled
    is_cosine: bool

    def __call__(self, *arguments: Any) -> Features:
        if not np.isfinite(features := self.function(*arguments)).all():
            raise TrainingError("The model's features are not finite.")
        return features


def _apply_to_blocks(
    function: Compiled, blocks: Iterable[Block], input_count: int, *columns: np.ndarray
) -> np.ndarray:
    """Returns the mean output at each of the blocks' positions, which also index `columns`."""
    rows, output_counts = np.empty(0), np.zeros(input_count, np.int32)
    for block in blocks:
        outputs = function(block.arrays, *(column[block.positions] for column in columns))
        if not len(rows):
            rows = np.zeros((input_count, *outputs.shape[1:]), outputs.dtype)
        for position, output in zip(block.positions, outputs, strict=True):
            rows[position] += output
            output_counts[position] += 1
    is_cosine = isinstance(function, _CompiledEmbedding) and function.is_cosine
    for position in np.flatnonzero(output_counts > 1):
        row = rows[position]
        row /= max(np.linalg.norm(row), 1e-6) if is_cosine else output_counts[position]
    return rows


@dataclass(frozen=True)
class Model:
    """A trained model, from a run, a workdir, a file or a gallery.

    Attributes:
        calibration: None if the run was not scored, or was scored on too few identities.
        devices: The default is all local devices.
    """

    config: Config
    origin: Origin
    variables: Variables
    input_spec: InputSpec
    progress: Progress = field(default_factory=Progress)
    calibration: Calibration | None = None
    devices: Devices | None = None

    @cached_property
    def method(self) -> Method:
        return self.config.build(len(self.origin.people), self.origin.views)

    @property
    def embedding(self) -> Embedding:
        """The method's first embedding that needs no target view."""
        return next(e for e in self.method.embeddings.values() if not e.embed_at_view)

    @cached_property
    def part_count(self) -> int:
        if self.embedding.distance != "parts":
            return 1
        example = self.input_spec.wrap_pixels(jnp.zeros((1, *self.input_spec.get_example_shape())))
        return math.prod(jax.eval_shape(self.embedding.embed, self.variables, example).shape[1:-1])

    def compile(self, function: Callable[..., Array]) -> Compiled:
        """Maps `function(variables, model input, *arrays)` over any number of stored inputs."""
        devices = self.devices or Devices(1 if self.input_spec.is_fitted else None)
        preprocess, precision = self.input_spec.preprocess, self.method.matmul_precision

        def apply(variables: Variables, arrays: Any, *columns: Array) -> Array:
            with jax.default_matmul_precision(precision):
                return function(variables, preprocess(arrays), *columns)

        return devices.map_rows(apply, self.variables)

    def compile_embedding(self, function: Callable[..., Array], embedding: Embedding) -> Compiled:
        """Like `compile`, for a function of `embedding`. The result returns finite `Features`."""
        compiled = self.compile(lambda *arguments: embedding.arrange_parts(function(*arguments)))
        return _CompiledEmbedding(compiled, embedding.distance == "cosine")

    def apply_to_records(
        self, function: Compiled, data: SplitDataset, indices: np.ndarray, *columns: np.ndarray
    ) -> np.ndarray:
        blocks = self.input_spec.read_in_chunks(data, indices)
        return _apply_to_blocks(function, blocks, len(indices), *columns)

    @cached_property
    def _embed(self) -> Compiled:
        return self.compile_embedding(self.embedding.embed, self.embedding)

    def embed_records(self, data: SplitDataset, indices: np.ndarray) -> Features:
        return self.apply_to_records(self._embed, data, indices)

    def embed_payloads(self, payloads: Sequence[Any]) -> Features:
        """Embeds aligned frame arrays or RGB images."""
        return _apply_to_blocks(self._embed, self.input_spec.encode(payloads), len(payloads))

    def embed_tracklets(self, tracklets: Sequence[Iterable[Image]]) -> Features:
        """Returns the mean features of each tracklet's RGB images, which are read on demand."""
        blocks = (
            Block(positions[block.positions], block.arrays)
            for positions, images in batch_frames(tracklets, _MAX_DECODED_IMAGES)
            for block in self.input_spec.encode(images)
        )
        return _apply_to_blocks(self._embed, blocks, len(tracklets))
