"""Gait3D (Zheng et al., CVPR 2022): 25,309 sequences of 4,000 identities, from 39 cameras."""

import re
from pathlib import Path

from gait_jax.data import lists
from gait_jax.data.dataset import Dataset, Split
from gait_jax.data.protocols import create_masked_split
from gait_jax.data.records import Label, PreparationTask
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import DatasetSource, trees
from gait_jax.errors import UserError

_LAYOUT = (
    "frames (2D_Silhouettes/0000/camid0_videoid2/seq0/*.png) "
    "or OpenGait's pickles (0000/camid0_videoid2/seq0/seq0.pkl)"
)
_PATTERN = re.compile(r"/(\d{4})/((camid\d+)_videoid\d+)/(seq\d+)\Z")


def parse_label(path: str) -> Label | None:
    """The view is the camera. The last directory numbers the sequences of one video."""
    if not (match := _PATTERN.search(path.lower())):
        return None
    identity, video, camera, sequence = match.groups()
    return Label(identity, f"{video}-{sequence}", camera)


def list_tasks(root: Path, settings: DataSettings) -> list[PreparationTask]:
    return trees.list_sequence_tasks(lists.find_path(root, "2D_Silhouettes") or root, parse_label)


def create_splits(dataset: Dataset, settings: DataSettings) -> list[Split]:
    """The partition lists the probes. Same-camera matches count."""
    if not dataset.partition or not dataset.partition.lists_sequences:
        raise UserError("The partition file of gait3d requires a PROBE_SET.")
    return [create_masked_split(dataset.labels, None, settings.holdout, dataset.partition)]


SOURCE = DatasetSource(
    "silhouettes",
    "retrieval",
    _LAYOUT,
    list_tasks,
    create_splits,
    partition_name="Gait3D.json",
    find_unused_files=trees.count_unused_files,
)
