"""Labeled records in memory, and their splits."""

import abc
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8
from natsort import natsorted
from PIL import Image

from gait_jax.data import images
from gait_jax.data.duplicates import hash_pixels
from gait_jax.data.partitions import Partition
from gait_jax.data.records import Annotation, Label, SkippedInput

Modality = Literal["silhouettes", "images"]
EvaluatorName = Literal["cross_view", "retrieval", "conditions", "challenge"]


class Split(NamedTuple):
    """Record indices for training, the gallery and each probe set.

    Attributes:
        camera_rule: A true match must have another view than the probe.
        skip_unenrolled: A probe is not scored in a view where its identity has no gallery record.
            Otherwise that is a miss, as in the public benchmarks.
        gallery_like: Marks the records, of any identity, that were taken under the gallery's
            conditions. A generator's targets are drawn from these.
        galleries: A subset of `gallery` per probe set, if the galleries differ.
        unlabeled: A challenge's probes, which are ranked for a submission and not scored.
    """

    train: np.ndarray
    gallery: np.ndarray
    probes: dict[str, np.ndarray]
    camera_rule: bool = False
    skip_unenrolled: bool = False
    gallery_like: Bool[np.ndarray, " records"] | None = None
    galleries: dict[str, np.ndarray] | None = None
    unlabeled: np.ndarray | None = None

    @property
    def probe_indices(self) -> np.ndarray:
        return np.concatenate(list(self.probes.values()))

    @property
    def test_indices(self) -> np.ndarray:
        unlabeled = [] if self.unlabeled is None else [self.unlabeled]
        return np.concatenate([self.probe_indices, self.gallery, *unlabeled])


@dataclass(frozen=True, kw_only=True)
class Dataset(abc.ABC):
    """Records with labels. A subclass stores the payloads of one modality.

    Attributes:
        annotations: One per record, or none.
        skipped: The source files and probes that are not used.
        partition: Replaces the source's default assignment of identities.
    """

    modality: ClassVar[Modality]
    labels: list[Label]
    annotations: Sequence[Annotation] = ()
    skipped: list[SkippedInput] = field(default_factory=list)
    partition: Partition | None = None

    @abc.abstractmethod
    def read_payloads(self, indices: Iterable[int]) -> Iterator[Any]:
        """Yields aligned frames (time, 64, 64), an RGB image or a tracklet for each index."""

    @abc.abstractmethod
    def read_thumbnail(self, index: int) -> Image.Image: ...

    @abc.abstractmethod
    def _iterate_pixels(self) -> Iterator[np.ndarray]: ...

    @abc.abstractmethod
    def _iterate_content(self) -> Iterator[bytes | memoryview]:
        """Yields the bytes that `digest` covers. Workdirs store it, so they must not change."""

    @cached_property
    def identities(self) -> Int[np.ndarray, " records"]:
        return np.unique([label.person for label in self.labels], return_inverse=True)[1]

    @cached_property
    def view_names(self) -> list[str]:
        """The views or cameras. There is one empty name if they are unknown."""
        return natsorted({label.view for label in self.labels})

    @cached_property
    def views(self) -> Int[np.ndarray, " records"]:
        index_by_name = {name: index for index, name in enumerate(self.view_names)}
        return np.array([index_by_name[label.view] for label in self.labels], np.int32)

    @cached_property
    def sequences(self) -> Int[np.ndarray, " records"]:
        """Each record's sequence, as its first record's index. Unannotated records are separate."""
        indices, first_indices = np.arange(len(self.labels)), dict[object, int]()
        for index, annotation in enumerate(self.annotations):
            if annotation.sequence:
                key = self.labels[index].person, self.labels[index].view, annotation
                indices[index] = first_indices.setdefault(key, index)
        return indices

    @cached_property
    def fingerprints(self) -> list[str]:
        """A hash of each record's decoded pixels, which a lossless copy shares."""
        return list(map(hash_pixels, self._iterate_pixels()))

    @cached_property
    def digest(self) -> str:
        """Identifies the contents, wherever and whenever they were prepared."""
        digest = hashlib.sha256()
        for chunk in self._iterate_content():
            digest.update(chunk)
        if self.annotations:
            digest.update(repr(list(map(tuple, self.annotations))).encode())
        if self.partition:
            digest.update(repr(tuple(self.partition)).encode())
        return digest.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class SilhouetteDataset(Dataset):
    """Silhouette sequences. Their GEIs are in memory, and `read_frames` reads the rest."""

    modality = "silhouettes"
    templates: UInt8[np.ndarray, "records 64 64"]
    lengths: Int[np.ndarray, " records"]
    periods: Int[np.ndarray, " records"]
    read_frames: Callable[[Sequence[int]], Iterator[np.ndarray]]

    def read_payloads(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        return self.read_frames(list(indices))

    def read_thumbnail(self, index: int) -> Image.Image:
        return Image.fromarray(self.templates[index, :, 8:-8])

    def _iterate_pixels(self) -> Iterator[np.ndarray]:
        return iter(self.templates)

    def _iterate_content(self) -> Iterator[bytes | memoryview]:
        yield repr(list(map(tuple, self.labels))).encode()
        yield self.templates.data


def decode_rgb(encoded_image: bytes) -> Image.Image:
    return images.convert_to_rgb(images.decode_image(encoded_image))


@dataclass(frozen=True, kw_only=True)
class ImageDataset(Dataset):
    """Encoded images. `split_codes` are as in `ImageRecord`."""

    modality = "images"
    encoded_images: list[bytes]
    split_codes: list[str]

    @cached_property
    def lengths(self) -> Int[np.ndarray, " records"]:
        """The number of images in each record."""
        return np.ones(len(self.labels), np.int32)

    @cached_property
    def view_names(self) -> list[str]:
        """In lexicographic order, which decides the query camera of a random split."""
        return sorted({label.view for label in self.labels})

    def read_encoded_frames(self, indices: Iterable[int]) -> Iterator[list[bytes]]:
        """Yields each record's image files. A caller that samples frames decodes only those."""
        return ([self.encoded_images[index]] for index in indices)

    def read_payloads(self, indices: Iterable[int]) -> Iterator[Any]:
        return (decode_rgb(self.encoded_images[index]) for index in indices)

    def read_thumbnail(self, index: int) -> Image.Image:
        return decode_rgb(self.encoded_images[index]).resize((56, 128))

    def _iterate_pixels(self) -> Iterator[np.ndarray]:
        return map(np.asarray, map(decode_rgb, self.encoded_images))

    def _iterate_content(self) -> Iterator[bytes]:
        columns = self.labels, self.split_codes, self.encoded_images
        for label, split_code, image in zip(*columns, strict=True):
            yield repr((*label, split_code)).encode() + image


@dataclass(frozen=True, kw_only=True)
class TrackletDataset(ImageDataset):
    """Tracklets. Each one's middle image is in `encoded_images`, and the rest stay on disk.

    Attributes:
        checksums: The CRC-32 of each tracklet's image files.
    """

    frame_counts: list[int]
    checksums: list[bytes]
    read_frames: Callable[[Sequence[int]], Iterator[list[bytes]]]

    @cached_property
    def lengths(self) -> Int[np.ndarray, " records"]:
        return np.array(self.frame_counts, np.int32)

    def read_encoded_frames(self, indices: Iterable[int]) -> Iterator[list[bytes]]:
        return self.read_frames(list(indices))

    def read_payloads(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        """Yields uint8 arrays (time, height, width, 3), at the size of each middle image."""
        for encoded_frames in self.read_encoded_frames(indices):
            frames = list(map(decode_rgb, encoded_frames))
            yield np.stack([frame.resize(frames[len(frames) // 2].size) for frame in frames])

    def _iterate_content(self) -> Iterator[bytes]:
        yield from super()._iterate_content()
        yield from self.checksums


class SplitDataset(NamedTuple):
    """The dataset that `data.name` selects, with its splits and the evaluator that scores them."""

    name: str
    dataset: Any  # The subclass of Dataset for the modality.
    splits: list[Split]
    evaluator: EvaluatorName

    @property
    def test_indices(self) -> np.ndarray:
        return np.unique(np.concatenate([split.test_indices for split in self.splits]))

    def keep_first_split(self) -> "SplitDataset":
        return self._replace(splits=self.splits[:1])
