"""The tfds builder that all sources share, and the prepared directory that it writes."""

import contextlib
import hashlib
import io
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import joblib
import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder
from tensorflow_datasets.core.dataset_info import read_proto_from_builder_dir
from tensorflow_datasets.core.read_only_builder import ReadOnlyBuilder
from tqdm import tqdm

from gait_jax.data import staging
from gait_jax.data.records import Annotation, Label, PreparationTask, SkippedInput
from gait_jax.errors import UserError, wrap_read_errors
from gait_jax.storage import create_private_directory, read_json, restrict_to_owner

FORMAT = 1  # The format version of the prepared directory.
_PIPELINE_VERSION = 3  # Increment when alignment or rendering changes, to invalidate caches.
_READ_BLOCK_SIZE, _SHARD_BYTES = 128, 2**26


_BYTES = tfds.features.Tensor(shape=(), dtype=np.bytes_)
# A sequence stores its GEI and its zlib-compressed aligned frames. A crop stores its image file.
FIELDS = {
    "silhouettes": {"template": _BYTES, "frames": _BYTES, "length": np.int32, "period": np.int32},
    "images": {"image": _BYTES, "parts": tfds.features.Text()},
}


def _create_features(fields: Any) -> tfds.features.FeaturesDict:
    return tfds.features.FeaturesDict({n: tfds.features.Text() for n in Label._fields} | fields)


class LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Disables the lookup in Google's bucket, which leaks a temporary directory."""


class RecordBuilder(ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes one record per sequence or crop, with its label and `fields`.

    The default tfds builder sorts its records, which requires TensorFlow above 1 GB.
    """

    VERSION = tfds.core.Version(f"{FORMAT}.0.0")

    def __init__(self, fields: Any, paths: Sequence[Path], data_dir: Path, **metadata: Any) -> None:
        self._fields, self._paths, self._extra_metadata = fields, paths, metadata
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        return LocalInfo(
            builder=self,
            features=_create_features(self._fields),
            metadata=tfds.core.MetadataDict(
                format=FORMAT, problems=[], annotations=[], **self._extra_metadata
            ),
            disable_shuffling=True,
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        shard_indices = np.cumsum([path.stat().st_size for path in self._paths]) // _SHARD_BYTES
        groups = np.split(np.array(self._paths), np.flatnonzero(np.diff(shard_indices)) + 1)
        return {"records": [partial(self._generate_examples, group) for group in groups]}

    def _generate_examples(self, paths: Iterable[Path]) -> Iterator[tuple[int, dict[str, Any]]]:
        for path in paths:
            records, skipped, annotations = staging.read_staged_file(path)
            self.info.metadata["problems"] += skipped
            self.info.metadata["annotations"] += annotations
            self._progress_bar.update()
            yield from enumerate(records)

    def write(self) -> None:
        # tfds prints its output directory, which is temporary here.
        self._progress_bar = tqdm(desc="Writing", total=len(self._paths), unit="task", disable=None)
        with self._progress_bar, contextlib.redirect_stdout(io.StringIO()):
            self.download_and_prepare()
        if not self.info.splits["records"].num_examples:
            examples = "; ".join(
                f"{item.source}: {item.detail}" for item in self.info.metadata["problems"][-3:]
            )
            raise UserError(f"The dataset has no usable record. For example, {examples}.")


def is_prepared(directory: Path) -> bool:
    return (directory / "dataset_info.json").is_file() and (directory / "metadata.json").is_file()


def prepare_dataset(
    source: str,
    fields: Any,
    tasks: Sequence[PreparationTask],
    cache_directory: Path,
    unused_files: Sequence[SkippedInput] = (),
) -> Path:
    """Returns the prepared directory for `tasks`. Builds it on a miss in `cache_directory`."""
    fingerprints = [staging.compute_task_fingerprint(task) for task in tasks]
    names = [fingerprint.name for fingerprint in fingerprints]
    digest = hashlib.sha256(repr((FORMAT, _PIPELINE_VERSION, names)).encode()).hexdigest()[:12]
    stamp = hashlib.sha256(b"".join(item.stamp for item in fingerprints)).hexdigest()[:12]
    base_path = cache_directory / f"{source}-{digest}"
    stamped_path = cache_directory / f"{source}-{digest}-{stamp}"

    def resolve_directory() -> Path:
        """Returns `stamped_path` if `base_path` is stale, since a run may still be reading it."""
        stored = read_json(base_path / "metadata.json", FORMAT) if is_prepared(base_path) else {}
        return base_path if stored.get("stamp", stamp) == stamp else stamped_path

    if is_prepared(directory := resolve_directory()):
        return directory
    create_private_directory(cache_directory)
    with filelock.FileLock(cache_directory / f".{base_path.name}.lock", mode=0o600):
        if not is_prepared(directory := resolve_directory()):
            create_private_directory(staging_directory := cache_directory / f".{stamped_path.name}")
            staged_paths = [staging_directory / f"{name}.msgpack" for name in names]
            pairs = zip(tasks, staged_paths, strict=True)
            _stage_tasks(source, [(task, path) for task, path in pairs if not path.exists()])
            for stale_directory in (staging_directory / "tfds", directory):
                shutil.rmtree(stale_directory, ignore_errors=True)
            metadata = {"source": source, "stamp": stamp, "unused_files": unused_files}
            builder = RecordBuilder(fields, staged_paths, staging_directory / "tfds", **metadata)
            builder.write()
            restrict_to_owner(Path(builder.data_dir))
            Path(builder.data_dir).rename(directory)
            shutil.rmtree(staging_directory)
    return directory


def _stage_tasks(source: str, pending: list[tuple[PreparationTask, Path]]) -> None:
    # For a few tasks, worker startup costs more than parallelism saves.
    parallel = joblib.Parallel(-1 if len(pending) > 16 else 1, return_as="generator_unordered")
    results = parallel(joblib.delayed(staging.stage_task)(task, file) for task, file in pending)
    for _ in tqdm(results, f"Preparing {source}", len(pending), unit="task", disable=None):
        pass


class PreparedDataset:
    """Reads a prepared directory. `unused_files` replaces the list stored at preparation."""

    def __init__(
        self, path: Path, source: str, fields: Any, unused_files: list[SkippedInput] | None = None
    ) -> None:
        self._wrap_read_errors = partial(wrap_read_errors, path, "Delete it, or copy it again.")
        with self._wrap_read_errors():
            metadata = read_json(path / "metadata.json", FORMAT)
            if metadata["source"] != source:
                raise UserError(f"{path} holds {metadata['source']}, but data.name is {source}.")
            if unused_files is None:
                unused_files = metadata.get("unused_files", [])
            self.skipped = [SkippedInput(*row) for row in (*metadata["problems"], *unused_files)]
            self.annotations = {
                Label(*label): Annotation(*annotation)
                for label, annotation in metadata.get("annotations", ())
            }
            # tfds would import any module named in the directory's stored feature list.
            info = read_proto_from_builder_dir(path)
            info.features.CopyFrom(_create_features(fields).to_proto())
            self._records = ReadOnlyBuilder(path, info_proto=info).as_data_source("records")

    def __len__(self) -> int:
        return len(self._records)

    def read(self, indices: Sequence[int]) -> Iterator[tuple[Label, dict[str, Any]]]:
        for start in range(0, len(indices), _READ_BLOCK_SIZE):
            with self._wrap_read_errors():
                block = self._records.__getitems__(
                    list(map(int, indices[start : start + _READ_BLOCK_SIZE]))
                )
            for record in block:
                yield Label(*(record[name].decode() for name in Label._fields)), record
