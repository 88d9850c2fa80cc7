"""The record types that a dataset source yields."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np


class Label(NamedTuple):
    """A record's identity, sequence and view, as arbitrary strings. An unknown `view` is empty."""

    person: str
    sequence: str
    view: str

    def __str__(self) -> str:
        return "/".join(part for part in self if part)


class Annotation(NamedTuple):
    """What a custom dataset states about a record besides its label. Unknown fields are empty.

    Attributes:
        split: "train", "gallery" or "probe".
        condition: The name of a probe set.
        sequence: Shared by the frames of one sequence, within an identity, view and condition.
    """

    split: str = ""
    condition: str = ""
    sequence: str = ""


Annotations = dict[Label, Annotation]


class SequenceRecord(NamedTuple):
    """One sequence from one camera: aligned uint8 frames, or a template as a single frame."""

    label: Label
    frames: np.ndarray


class ImageRecord(NamedTuple):
    """An encoded person crop. In `label`, `sequence` is the image name and `view` the camera.

    `parts` has one code per fixed split of the dataset: t(rain), q(uery), g(allery), b(oth query
    and gallery) or -. For a source with tracklets, `image` is a MessagePack array of crops.
    """

    label: Label
    image: bytes
    parts: str = ""


class SkippedInput(NamedTuple):
    """An input that is excluded from a dataset. Reports list every one."""

    kind: str
    source: str
    detail: str
    number: int = 1


class PreparationTask(NamedTuple):
    """A unit of dataset preparation, usually one identity, that runs in a worker process.

    Attributes:
        name: Differs whenever `read` would return different records for the same files.
        paths: The files and directories that `read` reads.
    """

    name: str
    paths: tuple[str, ...]
    read: Callable[[], Iterable[SequenceRecord | ImageRecord | SkippedInput | Annotations]]
