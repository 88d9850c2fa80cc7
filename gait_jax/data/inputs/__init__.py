"""Input specs: how a record becomes a model's input, in training and in inference."""

import abc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, PyTree

from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.data.loaders import Loader
from gait_jax.errors import UserError

InputState = Mapping[str, np.ndarray]


class Block(NamedTuple):
    """Stored inputs of one shape, and their `positions` among those that were requested.

    The images of a tracklet share one position, and the model averages their outputs.
    """

    positions: np.ndarray
    arrays: PyTree


class InputSpec(abc.ABC):
    """One code path for training, evaluation, `embed` and export.

    On the host, `encode` or `read` gives blocks of arrays. On the device, `preprocess` turns those
    into the model's input, which has the form that the loader draws for training.

    Attributes:
        is_fitted: Whether the spec is fitted to each training split. The method then trains on
            every split, on one device, and has no network.
        requires_frames: Whether a GEI is an invalid input.
        records_per_read: Bounds the payloads in host memory.
    """

    is_fitted: ClassVar[bool] = False
    requires_frames: bool = False
    records_per_read: int = 1024

    @abc.abstractmethod
    def encode(self, payloads: Sequence[Any]) -> Iterable[Block]:
        """Stacks aligned frames or RGB images."""

    @abc.abstractmethod
    def preprocess(self, arrays: PyTree) -> Any:
        """Converts a block's arrays to the model's input."""

    @abc.abstractmethod
    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> Loader:
        """Returns the loader of `split.train`, for the `train` settings."""

    def check_dataset(self, data: SplitDataset) -> None:
        if self.requires_frames and data.dataset.lengths.max() == 1:
            raise UserError(f"The {data.name} data holds GEIs only, but the model takes frames.")

    def prepare_training(self, data: SplitDataset) -> None:  # noqa: B027
        """Loads what all splits of `data` share. Its time does not count as training."""

    def read(self, data: SplitDataset, indices: np.ndarray) -> Iterable[Block]:
        """Returns the result of `encode` for the records at `indices`."""
        return self.encode(list(data.dataset.read_payloads(indices)))

    def read_in_chunks(self, data: SplitDataset, indices: np.ndarray) -> Iterator[Block]:
        for start in range(0, len(indices), self.records_per_read):
            for block in self.read(data, indices[start : start + self.records_per_read]):
                yield Block(start + block.positions, block.arrays)

    def fit(self, data: SplitDataset, split: Split, state: InputState | None) -> "InputSpec":
        """Returns the spec fitted to `split.train`, or to its `state` from an earlier start."""
        return self

    def get_state(self) -> InputState | None:
        """Returns the arrays that `fit` computed, which are stored with the model."""
        return None

    def restore_state(self, state: InputState | None) -> "InputSpec":
        return self

    def get_baseline(self) -> "InputSpec | None":
        """Returns the spec whose flattened input is the untrained baseline, if there is one."""
        return None

    def get_example_shape(self, train_settings: Any = None) -> tuple[int, ...]:
        """Returns the pixel shape of one model input: in inference, or for `train_settings`."""
        raise NotImplementedError

    def wrap_pixels(self, pixels: Array) -> Any:
        """Returns a batch of pixels of `get_example_shape` as a model input."""
        return pixels

    def get_export_signature(self) -> tuple[Sequence[tuple[str, str]], Callable[..., PyTree]]:
        """Returns an exported program's arguments as (symbolic shape, dtype), and the function
        that converts one example of each to a block's arrays, without the batch axis."""
        raise NotImplementedError


def batch_frames[Frame](
    tracklets: Iterable[Iterable[Frame]], batch_size: int
) -> Iterator[tuple[np.ndarray, Sequence[Frame]]]:
    """Yields up to `batch_size` consecutive frames, and the index of each one's tracklet."""
    pairs = ((index, frame) for index, frames in enumerate(tracklets) for frame in frames)
    for batch in itertools.batched(pairs, batch_size):
        indices, frames = zip(*batch, strict=True)
        yield np.array(indices), frames


def stack_block(arrays: Sequence[np.ndarray] | np.ndarray) -> list[Block]:
    return [Block(np.arange(len(arrays)), np.asarray(arrays))]
