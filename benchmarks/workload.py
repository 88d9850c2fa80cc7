"""The weights and synthetic inputs that all implementations of a case share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from benchmarks.cases import Case
from gait_jax.data.inputs.frames import Frames
from gait_jax.data.sampling import Batch
from gait_jax.data.settings import ImageDataSettings
from gait_jax.data.silhouettes import SIZE
from gait_jax.data.templates import CLIP_LENGTH
from gait_jax.experiment.scaling.workload import VIEW_COUNT, build_without_data
from gait_jax.methods.learner import LearnerSettings, Pairs
from gait_jax.methods.method import SequenceMethodSettings
from gait_jax.model.config import Config

_PAIR_COUNT = 316  # Half of VIPeR.
_SEQUENCE_LENGTH = 82  # The mean in CASIA-B. Only our implementation pads it, to 96 frames.

Path = tuple[str, ...]
Weights = dict[Path, np.ndarray]  # In the order in which the networks create them.


class Runner(NamedTuple):
    """One implementation of a case.

    Attributes:
        start: Runs the first step or embedding, and returns the outputs to compare.
        run: Runs the given number of embeddings or step cycles, and blocks until they finish.
    """

    start: Callable[[], Mapping[str, Any]]
    run: Callable[[int], object]


def uses_images(config: Config) -> bool:
    return isinstance(config.data, ImageDataSettings)


def uses_frames(config: Config) -> bool:
    return isinstance(config.method, SequenceMethodSettings)


def _sample_weight(path: Path, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    noise = np.asarray(rng.standard_normal(shape, np.float32))
    if len(shape) > 1:
        fan_in = (
            shape[1] if len(shape) == 3 else math.prod(shape[:-1])
        )  # 3 axes: a matrix per part.
        noise /= math.sqrt(fan_in)
    else:
        noise *= 0.1
        noise += path[-1] in ("scale", "var")
    return noise


def _compute_top_singular_vector(kernel: np.ndarray) -> np.ndarray:
    matrix = kernel.reshape(-1, kernel.shape[-1])
    return np.linalg.eigh(matrix.T @ matrix)[1][None, :, -1]


@dataclass(frozen=True)
class Workload:
    """A case with precomputed weight shapes, so that a reference needs no JAX network.

    Attributes:
        cycle: Step numbers from the middle of the run, over which the updates repeat. The first
            step has all of them.
    """

    case: Case
    shapes: dict[Path, tuple[int, ...]]
    cycle: range

    @classmethod
    def from_case(cls, case: Case) -> "Workload":
        config, shapes = case.config, {}
        if isinstance(config.method, LearnerSettings):  # Its steps vary in cost, so all are timed.
            return cls(case, shapes, range(1, config.train.steps + 1))
        method = build_without_data(config)

        def record_shapes() -> None:  # eval_shape sorts its output, which loses creation order.
            variables = flatten_dict(method.init(jax.random.key(0)))
            shapes.update({path: leaf.shape for path, leaf in variables.items()})

        jax.eval_shape(record_shapes)
        period = math.lcm(*(update.every for update in method.updates))
        first_step = config.train.steps // 2 // period * period
        return cls(case, shapes, range(first_step, first_step + period))

    @property
    def batch_size(self) -> int:
        return self.case.row_count or (
            self.case.config.train.batch_size if self.shapes else _PAIR_COUNT
        )

    def create_weights(self) -> Weights:
        """Returns random weights. Zero-initialized weights would mask errors in some layers."""
        rng = np.random.default_rng(0)
        weights = {path: _sample_weight(path, shape, rng) for path, shape in self.shapes.items()}
        for network, _, *modules, name in self.shapes:
            if name.endswith("/u"):  # Spectral norm's vector, which training keeps converged.
                kernel = weights[network, "params", *modules[:-1], *name.split("/")[:-1]]
                weights[network, "batch_stats", *modules, name] = _compute_top_singular_vector(
                    kernel
                )
        return weights

    def create_batch(self) -> Batch:
        config, rng = self.case.config, np.random.default_rng(1)
        batch_size, is_image_data = config.train.batch_size, uses_images(config)

        def sample_images(clip_count: int) -> np.ndarray:
            channels = 3 if is_image_data else 1 + CLIP_LENGTH * clip_count
            return rng.random((batch_size, *config.data.size, channels), np.float32)

        views, partner_views = rng.integers(
            3 if is_image_data else VIEW_COUNT, size=(2, batch_size)
        )
        labels = np.arange(batch_size) // config.train.examples_per_identity
        if uses_frames(config):
            shape = (batch_size, *config.create_input_spec().get_example_shape(config.train))
            frames = Frames(rng.random(shape, np.float32), np.ones(shape[:2], bool))
            return Batch(frames, labels, views, None, None)
        return Batch(
            sample_images(config.train.clips), labels, views, sample_images(0), partner_views
        )

    def create_pixels(self) -> np.ndarray:
        """Returns uint8 images, templates or sequences, in the stored form that a model embeds."""
        config = self.case.config
        data = config.data
        layer_count = _SEQUENCE_LENGTH if uses_frames(config) else 1 + CLIP_LENGTH * data.clips
        shape = (*data.size, 3) if uses_images(config) else (layer_count, SIZE, SIZE)
        return np.random.default_rng(1).integers(
            256, size=(self.case.row_count, *shape), dtype=np.uint8
        )

    def create_pairs(self) -> Pairs:
        """Returns two noisy views of each identity, as principal components of unit features."""
        rng, dim = np.random.default_rng(1), 4096
        features = rng.standard_normal((_PAIR_COUNT, dim)) + 1.5 * rng.standard_normal(
            (2, _PAIR_COUNT, dim)
        )
        features = features.reshape(-1, dim) / np.arange(1, dim + 1) ** 0.5
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        features -= features.mean(axis=0)
        variances, eigenvectors = np.linalg.eigh(
            features @ features.T
        )  # Centering makes the first eigenvalue zero.
        components = np.ascontiguousarray(
            (eigenvectors[:, 1:] * variances[1:] ** 0.5)[:, ::-1], np.float32
        )
        return Pairs(*np.split(components, 2), np.eye(_PAIR_COUNT, dtype=bool))
