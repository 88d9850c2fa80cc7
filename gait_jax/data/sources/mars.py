"""MARS (Zheng et al., ECCV 2016): 20,478 tracklets of 1,261 identities, from 6 cameras.

As in the owners' evaluation, the gallery has all test tracklets, including the queries.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat

from gait_jax.data import files, lists
from gait_jax.data.records import ImageRecord, Label, PreparationTask, SkippedInput
from gait_jax.data.sources import DatasetSource
from gait_jax.data.splits import create_retrieval_splits
from gait_jax.data.tracklets import read_tracklet
from gait_jax.errors import UserError, wrap_read_errors

_ORIGIN = "the info directory of github.com/liangzheng06/MARS-evaluation"
_LAYOUT = f"bbox_train/0001/0001C1T0001F001.jpg, bbox_test, and {_ORIGIN}"
_JUNK_IDENTITY = -1
_TRACKLETS_PER_TASK = 32


class _Tracklet(NamedTuple):
    label: Label
    image_names: list[str]
    split_code: str


def _read_array(path: Path, name: str) -> np.ndarray:
    with wrap_read_errors(path, f"Copy it again from {_ORIGIN}."):
        return loadmat(path)[name].astype(int)


def _list_tracklets(
    names_path: Path, table_path: Path, subset: str, query_numbers: set[int]
) -> Iterator[_Tracklet]:
    """A table row has the first and last line of a tracklet, from 1, its identity and camera."""
    names = list(lists.read_lines(names_path).values())
    table = _read_array(table_path, f"track_{subset}_info")
    mismatch = f"{names_path} does not match {table_path.name}"
    if len(names) != table[:, 1].max():
        raise UserError(f"{mismatch}: it has {len(names)} names; expected {table[:, 1].max()}.")
    for number, (first, last, identity, camera) in enumerate(table.tolist(), 1):
        if identity == _JUNK_IDENTITY:
            continue
        image_names, prefix = names[first - 1 : last], f"{identity:04d}C{camera}"
        if other := next((name for name in image_names if not name.startswith(prefix)), None):
            raise UserError(f"{mismatch}: it has {other} where a name with {prefix} is expected.")
        label = Label(prefix[:4], image_names[0].partition("F")[0], str(camera))
        split_code = "t" if subset == "train" else "b" if number in query_numbers else "g"
        yield _Tracklet(label, image_names, split_code)


def _read_tracklets(
    directory: Path, tracklets: Sequence[_Tracklet]
) -> Iterator[ImageRecord | SkippedInput]:
    for label, names, split_code in tracklets:
        yield from read_tracklet(label, directory / label.person, names, split_code)


def _find_unlisted_images(directory: Path, names: list[str]) -> Iterator[SkippedInput]:
    for name in sorted(set(os.listdir(directory)).difference(names)):
        if files.is_visible(name) and files.is_image(name):
            yield SkippedInput("unused file", name, "not in the dataset's list of names")


def _create_tasks(directory: Path, tracklets: Sequence[_Tracklet]) -> Iterator[PreparationTask]:
    """One task per identity declares its directory as a path, so each file is stat'ed once."""
    names_by_directory = defaultdict[Path, list[str]](list)
    for label, names, _ in tracklets:
        names_by_directory[directory / label.person] += names
    for path, names in names_by_directory.items():
        if path.is_dir():
            yield PreparationTask("", (str(path),), partial(_find_unlisted_images, path, names))
    for group in batched(tracklets, _TRACKLETS_PER_TASK):
        yield PreparationTask(repr(group), (), partial(_read_tracklets, directory, group))


def list_tasks(root: Path, settings: object) -> list[PreparationTask]:
    """Skips junk tracklets (identity 00-1). Distractors (identity 0000) stay in the gallery."""
    tasks = []
    for subset in ("train", "test"):
        if (directory := lists.find_path(root, f"bbox_{subset}")) is None:
            continue
        if (directory / directory.name).is_dir():  # The archive has a top-level directory.
            directory /= directory.name
        names_path, table_path, query_path = paths = [
            lists.require_path(root, name, _ORIGIN)
            for name in (f"{subset}_name.txt", f"tracks_{subset}_info.mat", "query_IDX.mat")
        ]
        query_numbers = set(_read_array(query_path, "query_IDX").ravel().tolist())
        tracklets = list(_list_tracklets(names_path, table_path, subset, query_numbers))
        tasks += [PreparationTask(subset, tuple(map(str, paths)), list)]
        tasks += _create_tasks(directory, tracklets)
    return tasks


SOURCE = DatasetSource(
    "images", "retrieval", _LAYOUT, list_tasks, create_retrieval_splits, has_tracklets=True
)
