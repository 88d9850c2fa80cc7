"""Fixed descriptors of images, as coordinates in the span of the training descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.data.inputs import Block, InputSpec, InputState, stack_block
from gait_jax.data.loaders import FullBatchLoader
from gait_jax.data.settings import resolve_data_root
from gait_jax.data.splits import divide_by_camera
from gait_jax.errors import UserError
from gait_jax.features.settings import Feature
from gait_jax.features.span import Kernel, Span, compute_dot_products

_MAX_TRAINING_IMAGES = 8000  # Memory grows with the square of this, and time with the cube.


class Pairs(NamedTuple):
    """Training descriptors in two groups, such as two cameras, and which share an identity."""

    probes: Float[Array | np.ndarray, "probes dim"]
    gallery: Float[Array | np.ndarray, "gallery dim"]
    same: Bool[Array | np.ndarray, "probes gallery"]


class _DescriptorTable:
    """The descriptors of every record that the splits of `data` use."""

    def __init__(self, features: Sequence[Feature], data: SplitDataset) -> None:
        from gait_jax.features.extraction import extract_cached_features  # Slow to import.

        self._train_indices = np.unique(np.concatenate([split.train for split in data.splits]))
        self._indices = np.union1d(self._train_indices, data.test_indices)
        cache_directory = resolve_data_root() / "features"
        self._descriptors = extract_cached_features(
            features, data.dataset, self._indices, cache_directory
        )

    def get_descriptors(self, indices: np.ndarray) -> np.ndarray:
        return self._descriptors[self._indices.searchsorted(indices)]

    @cached_property
    def _products(self) -> np.ndarray:
        return compute_dot_products(self._descriptors, self.get_descriptors(self._train_indices))

    def get_products(self, indices: np.ndarray, train_indices: np.ndarray) -> np.ndarray:
        """Returns dot products from one matrix, which all splits share."""
        columns = self._train_indices.searchsorted(train_indices)
        return self._products[np.ix_(self._indices.searchsorted(indices), columns)]


@dataclass(frozen=True)
class DescriptorInput(InputSpec):
    """The concatenated `features`. With a `kernel`, their coordinates in a fitted `Span`.

    Attributes:
        state: The span's arrays and the training descriptors.
        train_indices: The records that `fit` used.
        tables: A cache by dataset digest, which all fitted copies share.
    """

    is_fitted = True
    features: Sequence[Feature]
    kernel: Kernel | None
    state: InputState | None = None
    train_indices: np.ndarray | None = None
    tables: dict[str, _DescriptorTable] = field(default_factory=dict)

    def _get_table(self, data: SplitDataset) -> _DescriptorTable:
        if data.dataset.digest not in self.tables:
            self.tables[data.dataset.digest] = _DescriptorTable(self.features, data)
        return self.tables[data.dataset.digest]

    def prepare_training(self, data: SplitDataset) -> None:
        if (count := len(data.splits[0].train)) > _MAX_TRAINING_IMAGES:
            raise UserError(
                f"A method on fixed features trains on at most {_MAX_TRAINING_IMAGES} images, but "
                f"{data.name} has {count}. Set data.pairs, or use a smaller dataset."
            )
        self._get_table(data)

    def fit(self, data: SplitDataset, split: Split, state: InputState | None) -> "DescriptorInput":
        """Fits the span, or reuses a checkpoint's `state`, since a refit could flip an axis."""
        if self.kernel is None:
            return self
        if not len(divide_by_camera(data.dataset, split.train)[0]):
            raise UserError("Metric learning requires a training identity with two images.")
        if state is None:
            table = self._get_table(data)
            span = Span.fit(table.get_products(split.train, split.train), self.kernel)
            state = span._asdict() | {"train_features": table.get_descriptors(split.train)}
        return replace(self, state=state, train_indices=split.train)

    def get_state(self) -> InputState | None:
        return self.state

    def restore_state(self, state: InputState | None) -> "DescriptorInput":
        return replace(self, state=state)

    def _project_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        if self.state is None:
            return descriptors
        dot_products = compute_dot_products(descriptors, self.state["train_features"])
        return self._project_products(dot_products)

    def _project_products(self, dot_products: np.ndarray) -> np.ndarray:
        assert self.state is not None
        return Span(*(self.state[name] for name in Span._fields)).project(dot_products)

    @cached_property
    def _extract_features(self) -> Any:
        from gait_jax.features.extraction import create_joint_extractor  # Slow to import.

        return create_joint_extractor(self.features)

    def encode(self, payloads: Sequence[Any]) -> list[Block]:
        return stack_block(self._project_descriptors(self._extract_features(payloads)))

    def read(self, data: SplitDataset, indices: np.ndarray) -> list[Block]:
        table = self._get_table(data)
        if self.train_indices is None:
            return stack_block(self._project_descriptors(table.get_descriptors(indices)))
        return stack_block(self._project_products(table.get_products(indices, self.train_indices)))

    def preprocess(self, arrays: Array) -> Array:
        return arrays

    def create_loader(self, data: SplitDataset, split: Split, settings: Any) -> FullBatchLoader:
        groups, identities = divide_by_camera(data.dataset, split.train), data.dataset.identities
        probes, gallery = (self.read(data, indices)[0].arrays for indices in groups)
        same = identities[groups[0], None] == identities[groups[1]]
        return FullBatchLoader(Pairs(probes, gallery, same))
