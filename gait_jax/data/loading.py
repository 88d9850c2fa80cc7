"""Loads the dataset and the splits that a config's `data` keys select."""

import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gait_jax.data import builder, duplicates, lists
from gait_jax.data.dataset import (
    Dataset,
    ImageDataset,
    SilhouetteDataset,
    Split,
    SplitDataset,
    TrackletDataset,
)
from gait_jax.data.partitions import read_partition
from gait_jax.data.protocols import find_unenrolled_probes
from gait_jax.data.records import Annotation, Label, PreparationTask, SkippedInput
from gait_jax.data.settings import (
    DataSettings,
    DescriptorDataSettings,
    RetrievalDataSettings,
    resolve_data_root,
)
from gait_jax.data.silhouettes import SIZE
from gait_jax.data.sources import DatasetSource, load_source
from gait_jax.data.splits import find_unmatched_queries
from gait_jax.data.tracklets import unpack_images
from gait_jax.errors import UserError

_log = logging.getLogger(__name__)
_MAX_LOGGED_NAMES = 10


def _resolve_directory(source: DatasetSource, name: str, directory: Path | None) -> Path:
    if directory is not None and source.layout is None and not builder.is_prepared(directory):
        raise UserError(
            f"data.name is {name}, which reads no files, so {directory} would be ignored. "
            "For a custom dataset, add --set data.name=folders."
        )
    directory = directory or resolve_data_root() / name
    if source.layout is not None and not directory.exists():
        raise UserError(
            f"The data directory {directory} does not exist. "
            f"Give --data a directory with {source.layout}."
        )
    return directory


def _find_partition_file(source: DatasetSource, path: str | None, directory: Path) -> Path | None:
    if not path:
        name, origin = source.partition_name, "OpenGait's datasets directory, or set data.partition"
        return lists.require_path(directory, name, origin) if name else None
    for candidate in (Path(path).expanduser(), directory / path):
        if candidate.exists():
            return candidate
    raise UserError(f"data.partition is {path}, which is not in {Path.cwd()} or in {directory}.")


def _open_prepared(
    source: DatasetSource,
    settings: DataSettings | RetrievalDataSettings,
    directory: Path,
    partition_file: Path | None,
) -> builder.PreparedDataset:
    """Opens `directory` if it is a prepared dataset, and else prepares its source files first."""
    name, fields, unused_files = settings.name, builder.FIELDS[source.modality], None
    if not builder.is_prepared(directory):
        if not (tasks := source.list_tasks(directory, settings)):
            raise UserError(
                f"The data directory {directory} holds no {name} files. "
                f"Give --data a directory with {source.layout}."
            )
        readers = [PreparationTask("", (str(partition_file),), list)] if partition_file else []
        unused_files = source.find_unused_files(directory, tasks + readers) if source.layout else []
        cache_directory = resolve_data_root() / "prepared"
        directory = builder.prepare_dataset(name, fields, tasks, cache_directory, unused_files)
    return builder.PreparedDataset(directory, name, fields, unused_files)


def _get_metadata(prepared: builder.PreparedDataset, labels: list[Label]) -> dict[str, Any]:
    by_label = prepared.annotations
    annotations = [by_label.get(label, Annotation()) for label in labels] if by_label else []
    return {"labels": labels, "annotations": annotations, "skipped": list(prepared.skipped)}


def _read_silhouettes(prepared: builder.PreparedDataset) -> SilhouetteDataset:
    def read_frames(indices: Sequence[int]) -> Iterator[np.ndarray]:
        for _, record in prepared.read(indices):
            yield np.frombuffer(zlib.decompress(record["frames"]), np.uint8).reshape(-1, SIZE, SIZE)

    labels = []
    templates = np.empty((len(prepared), SIZE, SIZE), np.uint8)
    lengths, periods = np.empty((2, len(prepared)), np.int32)
    for index, (label, record) in enumerate(prepared.read(range(len(prepared)))):
        labels.append(label)
        templates[index] = np.frombuffer(record["template"], np.uint8).reshape(SIZE, SIZE)
        lengths[index], periods[index] = record["length"], record["period"]
    return SilhouetteDataset(
        templates=templates,
        lengths=lengths,
        periods=periods,
        read_frames=read_frames,
        **_get_metadata(prepared, labels),
    )


def _read_images(prepared: builder.PreparedDataset) -> ImageDataset:
    labels, records = zip(*prepared.read(range(len(prepared))), strict=True)
    return ImageDataset(
        encoded_images=[record["image"] for record in records],
        split_codes=[record["parts"].decode() for record in records],
        **_get_metadata(prepared, list(labels)),
    )


def _read_tracklets(prepared: builder.PreparedDataset) -> TrackletDataset:
    def read_frames(indices: Sequence[int]) -> Iterator[list[bytes]]:
        return (unpack_images(record["image"]) for _, record in prepared.read(indices))

    rows = []
    for label, record in prepared.read(range(len(prepared))):
        frames, checksum = unpack_images(record["image"]), zlib.crc32(record["image"]).to_bytes(4)
        middle_image = frames[len(frames) // 2]
        rows.append((label, middle_image, record["parts"].decode(), len(frames), checksum))
    labels, images, split_codes, frame_counts, checksums = map(list, zip(*rows, strict=True))
    return TrackletDataset(
        encoded_images=images,
        split_codes=split_codes,
        frame_counts=frame_counts,
        checksums=checksums,
        read_frames=read_frames,
        **_get_metadata(prepared, labels),
    )


_READERS = {"silhouettes": _read_silhouettes, "images": _read_images, "tracklets": _read_tracklets}


def _log_skipped(skipped: Sequence[SkippedInput]) -> None:
    for kind in dict.fromkeys(entry.kind for entry in skipped):
        names = [entry.source for entry in skipped if entry.kind == kind]
        count = sum(entry.number for entry in skipped if entry.kind == kind)
        listed = ", ".join(names[:_MAX_LOGGED_NAMES]) + ", ..." * (len(names) > _MAX_LOGGED_NAMES)
        _log.warning("Skipped %d × %s: %s", count, kind, listed)


def _filter_probes(
    source: DatasetSource, dataset: Dataset, split: Split
) -> tuple[Split, list[SkippedInput]]:
    """Returns `split` without duplicate probes, and the probes that will not be scored."""
    contents = dataset.labels, dataset.fingerprints, split.train
    if source.is_custom:
        duplicates.require_disjoint(*contents, split.test_indices)
        if len(set(dataset.identities[split.gallery])) < 2:
            raise UserError("Nothing to score: the gallery has 1 identity, and requires 2.")
    # A record that is both a probe and in a gallery is no copy of itself.
    others = np.setdiff1d(split.gallery, split.probe_indices)
    gallery = split.gallery if split.camera_rule else others
    kept, skipped = duplicates.exclude_duplicate_probes(
        *contents, split.probe_indices, gallery, split.camera_rule
    )
    probes = {name: indices[np.isin(indices, kept)] for name, indices in split.probes.items()}
    split = split._replace(probes={name: i for name, i in probes.items() if len(i)})
    if source.evaluator in ("retrieval", "challenge"):
        skipped += find_unmatched_queries(dataset, split)
    elif split.skip_unenrolled:
        skipped += find_unenrolled_probes(dataset.labels, split)
    return split, skipped


def _create_splits(source: DatasetSource, dataset: Dataset, settings: Any) -> list[Split]:
    splits = source.create_splits(dataset, settings)
    trained = {dataset.labels[index].person for split in splits for index in split.train}
    if dataset.partition and not trained.issubset(dataset.partition.train):
        raise UserError(f"data.partition is set, but the {settings.name} source ignores it.")
    return splits


def load_dataset(
    settings: DataSettings | RetrievalDataSettings, directory: str | os.PathLike[str] | None = None
) -> SplitDataset:
    """Loads the source files or the prepared dataset in `directory`, by default in $GAIT_DATA."""
    source = load_source(settings.name, settings.modality)
    if source.has_tracklets and isinstance(settings, DescriptorDataSettings):
        raise UserError(
            f"data.name is {settings.name}, which holds tracklets, but a method on fixed features "
            "takes single images. Use a network."
        )
    root = _resolve_directory(source, settings.name, Path(directory) if directory else None)
    partition_file = _find_partition_file(source, settings.partition, root)
    partition = partition_file and read_partition(partition_file)
    dataset = _READERS[source.record_type](_open_prepared(source, settings, root, partition_file))
    if partition_file and partition:
        dataset = replace(dataset, partition=partition)
        dataset.skipped.extend(partition.find_mismatches(dataset.labels, partition_file))
        source = source._replace(evaluator="retrieval") if partition.lists_sequences else source
    _log_skipped(dataset.skipped)
    splits = _create_splits(source, dataset, settings)
    filtered = [_filter_probes(source, dataset, split) for split in splits]
    skipped_probes = list(dict.fromkeys(entry for _, skipped in filtered for entry in skipped))
    _log_skipped(skipped_probes)
    dataset.skipped.extend(skipped_probes)
    return SplitDataset(settings.name, dataset, [split for split, _ in filtered], source.evaluator)
