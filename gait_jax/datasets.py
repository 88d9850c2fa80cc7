"""Importing this module registers a tfds builder for each public dataset, with named splits.

>>> import tensorflow_datasets as tfds
>>> tfds.builder_cls("casia_b").name
'casia_b'
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder

from gait_jax.data.builder import LocalInfo
from gait_jax.data.dataset import Dataset, TrackletDataset
from gait_jax.data.loading import load_dataset
from gait_jax.data.settings import DataSettings, RetrievalDataSettings
from gait_jax.data.silhouettes import SIZE
from gait_jax.data.sources import list_source_names, load_source
from gait_jax.storage import create_private_directory, restrict_to_owner

_CUSTOM_NAMES = ("folders", "crops")
_TFDS_NAMES = {"3dpes": "three_dpes"}  # A tfds name starts with a letter.
_RECORDS_PER_SHARD = 2048
_SETTINGS = {"silhouettes": DataSettings, "images": RetrievalDataSettings}
_create_pixel_feature = partial(tfds.features.Tensor, dtype=np.uint8, encoding="zlib")
_PAYLOADS = {
    "silhouettes": ("frames", _create_pixel_feature(shape=(None, SIZE, SIZE))),
    "images": ("image", _create_pixel_feature(shape=(None, None, 3))),
    # The image files are kept, since MARS has 117 GB of pixels.
    "tracklets": ("frames", tfds.features.Sequence(tfds.features.Image())),
}


def _join_set_names(sets: dict[str, np.ndarray]) -> dict[int, str]:
    """Maps each record index in `sets` to the comma-separated names of its sets."""
    names = defaultdict(list)
    for name, indices in sets.items():
        for index in indices.tolist():
            names[index].append(name)
    return {index: ",".join(record_sets) for index, record_sets in names.items()}


class _Builder(ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The splits `train`, `gallery`, `probe` and `unlabeled` of the default protocol."""

    VERSION = tfds.core.Version("1.0.0")
    source_name: ClassVar[str]

    def __init__(self, **options: Any) -> None:
        self._source = load_source(self.source_name)
        self._payload_key, self._payload_feature = _PAYLOADS[self._source.record_type]
        super().__init__(**{"file_format": "array_record"} | options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {k: tfds.features.Text() for k in ("identity", "sequence", "view", "condition")}
        features[self._payload_key] = self._payload_feature
        return LocalInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def download_and_prepare(self, **options: Any) -> None:
        create_private_directory(Path(self.data_dir).parent)
        super().download_and_prepare(**options)
        restrict_to_owner(Path(self.data_dir))

    def _generate_shard(
        self, dataset: Dataset, conditions: dict[int, str], indices: np.ndarray
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        payloads: Iterator[Any] = (
            dataset.read_encoded_frames(indices)
            if isinstance(dataset, TrackletDataset)
            else map(np.asarray, dataset.read_payloads(indices))
        )
        for index, payload in zip(indices.tolist(), payloads, strict=True):
            example = dict(
                zip(("identity", "sequence", "view"), dataset.labels[index], strict=True)
            )
            example |= {"condition": conditions.get(index, "")}
            yield index, example | {self._payload_key: payload}

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        settings = _SETTINGS[self._source.modality](name=self.source_name)
        _, dataset, (split, *_), _ = load_dataset(settings)
        splits = {
            "train": (split.train, {}),
            "gallery": (split.gallery, _join_set_names(split.galleries or {})),
            "probe": (np.array(list(probe_sets := _join_set_names(split.probes))), probe_sets),
            "unlabeled": (split.unlabeled, {}),
        }
        return {
            name: [
                partial(self._generate_shard, dataset, conditions, shard)
                for shard in np.array_split(indices, math.ceil(len(indices) / _RECORDS_PER_SHARD))
            ]
            for name, (indices, conditions) in splits.items()
            if indices is not None and len(indices)
        }


for _name in sorted(set(list_source_names()).difference(_CUSTOM_NAMES)):
    _attributes = {"name": _TFDS_NAMES.get(_name, _name), "source_name": _name}
    type(_name, (_Builder,), _attributes | {"__module__": __name__})
