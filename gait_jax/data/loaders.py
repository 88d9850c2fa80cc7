"""Training data for the step: resident on the device if it fits, and streamed if not.

Both ways give the same batches. When streaming, a host reads only its devices' rows, and a device
receives only its shard.
"""

import abc
import os
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Array

from gait_jax.data.sampling import (
    Batch,
    BatchSettings,
    SampledIndices,
    SamplingIndex,
    derive_step_keys,
    sample_indices,
)
from gait_jax.errors import UserError

_READER_COUNT = min(os.cpu_count() or 1, 8)
_PREFETCH_STEPS = 2 * _READER_COUNT


class Placement(Protocol):
    """Copies trees of arrays to this host's devices, along a new leading axis."""

    def replicate(self, tree: Any) -> Any: ...

    def select_host_rows(self, batch: Any) -> Any: ...

    def shard(self, host_rows: Any) -> Any: ...


class FullBatchLoader:
    """Serves `batch` on every step, for solvers that see all their data at once."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def iterate_inputs(self, seed: int, steps: range, devices: Placement) -> Generator[Any]:
        data = devices.replicate(self.batch)
        yield from (data for _ in steps)

    @staticmethod
    def draw_batch(data: Any, key: Array, step: Array) -> Any:
        return data


class SampledLoader(abc.ABC):
    """Samples identities, then examples of each.

    Args:
        identities: One per example, sorted.
        gallery_like: Marks the examples that may be partners. These come first in each identity.
        columns: The view, length and period of each example.
    """

    is_streaming: bool

    def __init__(
        self,
        settings: BatchSettings,
        identities: np.ndarray,
        gallery_like: np.ndarray,
        *columns: np.ndarray,
    ) -> None:
        _, starts, counts = np.unique(identities, return_index=True, return_counts=True)
        if len(counts) < settings.people:
            raise UserError(
                f"train.people is {settings.people}, but the training split has {len(counts)} "
                "identities. Lower it; it must be at least 2."
            )
        partner_counts = np.add.reduceat(gallery_like.astype(int), starts)
        columns = starts, counts, np.where(partner_counts, partner_counts, counts), *columns
        self._index = SamplingIndex(*(column.astype(np.int32) for column in columns))
        self._batch_settings = settings

    def _sample_indices(self, index: SamplingIndex, key: Array) -> SampledIndices:
        max_example_count = int(self._index.example_count.max())
        return sample_indices(index, key, self._batch_settings, max_example_count)

    @abc.abstractmethod
    def _read_resident(self) -> dict[str, Any]:
        """Reads the data of all steps."""

    @abc.abstractmethod
    def _read_streamed(self, sampled: SampledIndices) -> dict[str, Any]:
        """Reads arrays with a row per `sampled` example. Several threads call it at once."""

    @abc.abstractmethod
    def draw_batch(self, data: dict[str, Any], key: Array, step: Array) -> Batch:
        """Returns this device's shard, inside the step. Fields that no loss reads cost nothing."""

    def iterate_inputs(self, seed: int, steps: range, devices: Placement) -> Generator[Any]:
        """Yields the `data` argument of `draw_batch` for each step."""
        if not self.is_streaming:
            data = devices.replicate(self._read_resident())
            yield from (data for _ in steps)
            return

        index = devices.replicate(self._index)

        @jax.jit
        def sample_step(step: int) -> SampledIndices:
            sampled = self._sample_indices(self._index, derive_step_keys(seed, step)[0])
            return devices.select_host_rows(sampled)

        def read_step(sampled: SampledIndices) -> Any:
            return {"index": index} | devices.shard(self._read_streamed(sampled))

        with ThreadPoolExecutor(_READER_COUNT) as reader:
            prefetched: deque[Any] = deque()
            for step in steps:
                prefetched.append(reader.submit(read_step, sample_step(step)))
                if len(prefetched) > _PREFETCH_STEPS:
                    yield prefetched.popleft().result()
            yield from (future.result() for future in prefetched)


Loader = SampledLoader | FullBatchLoader
