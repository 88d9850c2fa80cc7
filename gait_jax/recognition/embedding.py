"""Computes the features of user inputs with any trained model."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL.Image import Image

from gait_jax.errors import UserError
from gait_jax.evaluation.verification import compute_distances
from gait_jax.model.files import open_model
from gait_jax.model.trained import Model
from gait_jax.recognition import inputs as readers
from gait_jax.recognition.inputs import Input, Inputs, Observation
from gait_jax.recognition.matches import OnError, raise_error
from gait_jax.training.program_cache import enable_compilation_cache

_BLOCK_SIZE = 256  # The maximum number of observations in memory.
Block = tuple[Sequence[Observation], np.ndarray]  # Observations and their features.


class Embedder:
    """Embeds user inputs with a trained model. `is_gait` is whether it takes silhouettes."""

    def __init__(self, model: Model) -> None:
        enable_compilation_cache()
        self.model, self.is_gait = model, model.config.data.modality == "silhouettes"

    def _read_input(self, name: str, item: Input, on_error: OnError) -> Iterator[Observation]:
        read = readers.read_sequences if self.is_gait else readers.read_images
        with readers.report_errors(name, on_error):
            for observation in read(name, item, on_error):
                if self.model.input_spec.requires_frames and len(observation.content) == 1:  # type: ignore[arg-type]
                    on_error(UserError(f"{observation.name} is a GEI, but frames are required."))
                else:
                    yield observation

    def _read_single(self, name: str, item: Input) -> Observation:
        return _require_single_observation(self._read_input(name, item, raise_error))

    def _read_tracklet(self, name: str, item: Any) -> Iterator[Any]:
        """Yields the images of `item`, which is a tracklet or one image."""
        if not _is_tracklet(item):
            yield self._read_single(name, item).content
            return
        for index, image in enumerate(item):
            yield self._read_single(f"image {index} of {name}", image).content

    def _embed_observations(self, observations: Iterable[Observation]) -> Iterator[Block]:
        for block in itertools.batched(observations, _BLOCK_SIZE):
            yield block, self.model.embed_payloads([observation.content for observation in block])

    def embed_in_blocks(self, inputs: Inputs, on_error: OnError = raise_error) -> Iterator[Block]:
        """Yields the sequences or images in `inputs` with their features, a block at a time."""
        if not callable(on_error):
            raise UserError(f"on_error is {on_error!r}, but must be a function of one error.")
        items = readers.list_inputs(inputs, self.is_gait)
        return self._embed_observations(
            observation for item in items for observation in self._read_input(*item, on_error)
        )

    def embed_each(
        self, inputs: Inputs, on_error: OnError = raise_error
    ) -> Iterator[tuple[Observation, np.ndarray]]:
        """Yields each sequence or image in `inputs` with its features."""
        for block, features in self.embed_in_blocks(inputs, on_error):
            yield from zip(block, features.reshape(len(block), -1), strict=True)

    def embed(self, inputs: Inputs) -> Float[np.ndarray, "inputs features"]:
        """Returns one feature vector per input. `compute_distances` compares them.

        Args:
            inputs: One input, or a list of them. For a gait model, each is a video of one
                sequence, a directory of masks, a GEI, an OpenGait pickle, or an array of masks
                (T, H, W) or a GEI (H, W). For an appearance model, an image file, an RGB array,
                or a tracklet, whose features are averaged: a list of those, or (T, H, W, 3).
        """
        items = readers.list_inputs(inputs, self.is_gait)
        if self.is_gait:
            blocks = self._embed_observations(self._read_single(*item) for item in items)
            features = np.concatenate([rows for _, rows in blocks])
        else:
            features = self.model.embed_tracklets([self._read_tracklet(*item) for item in items])
        return features.reshape(len(features), -1)

    def compute_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns the pairwise distances of `first` and `second`, which are outputs of `embed`."""
        return compute_distances(first.reshape(len(first), self.model.part_count, -1), second)


def _is_tracklet(item: Any) -> bool:
    """A nested list of numbers is one image."""
    if not isinstance(item, list | tuple):
        return getattr(item, "ndim", 0) == 4 and len(item) > 0
    return bool(item) and (isinstance(item[0], str | os.PathLike | Image) or np.ndim(item[0]) == 3)


def _require_single_observation(observations: Iterator[Observation]) -> Observation:
    first, second = next(observations), next(observations, None)
    if second is not None:
        hint = "Use gait_jax.find_walks" if first.is_from_video else "Pass them separately"
        raise UserError(
            f"embed returns one row per input, but one input contains {first.name}, "
            f"{second.name} and possibly more. {hint}."
        )
    return first


def load(model: str | os.PathLike[str]) -> Embedder:
    """Opens "walkers", a workdir, or a .safetensors file from `gait-jax export`."""
    if not isinstance(model, str | os.PathLike) or not os.fspath(model):
        raise UserError(f"model is {model!r}, but must be the name or the path of a model.")
    return Embedder(open_model(model))
