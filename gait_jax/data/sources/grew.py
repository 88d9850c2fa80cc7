"""GREW (Zhu et al., ICCV 2021): 20,000 training and 6,000 test identities, and unlabeled probes.

Training and test identities share their numbers, so the former get OpenGait's suffix "train".
"""

import re
from pathlib import Path

import numpy as np

from gait_jax.data.dataset import Dataset, Split
from gait_jax.data.protocols import Masks, create_masked_split, mark_first_records
from gait_jax.data.records import Label, PreparationTask
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import DatasetSource, trees

_LAYOUT = (
    "frames (train/00001/4XPn5Z28/*.png, test/gallery/00001/79XJefi8, test/probe/01DdvEHX) "
    "or OpenGait's pickles (00001train/00/4XPn5Z28/4XPn5Z28.pkl, 00001/01/..., probe/03/...)"
)
_UNLABELED = "probe"
# Each pattern captures the identity and the sequence, and maps to the identity's suffix.
_SUFFIX_BY_PATTERN = {
    re.compile(rf"/{pattern}\Z", re.IGNORECASE | re.ASCII): suffix
    for pattern, suffix in {
        r"(\d{5})train/00/(\w+)": "train",
        r"(\d{5})/(0[12]/\w+)": "",
        r"train/(\d{5})/(\w+)": "train",
        r"gallery/(\d{5})/(\w+)": "",
        r"(probe)/(?:03/)?(\w+)": "",
    }.items()
}


def parse_label(path: str) -> Label | None:
    for pattern, suffix in _SUFFIX_BY_PATTERN.items():
        if match := pattern.search(path):
            return Label(match[1].lower() + suffix, match[2], "")
    return None


def list_tasks(root: Path, settings: DataSettings) -> list[PreparationTask]:
    return trees.list_sequence_tasks(root, parse_label)


def create_splits(dataset: Dataset, settings: DataSettings) -> list[Split]:
    """The local protocol enrolls each identity's first sequence, and probes with the others."""
    labels = dataset.labels
    is_labeled = np.array([label.person != _UNLABELED for label in labels])
    is_first = mark_first_records(labels)
    train_identities = {label.person for label in labels if label.person.endswith("train")}
    masks = Masks(train_identities, is_labeled & is_first, {"query": is_labeled & ~is_first})
    split = create_masked_split(labels, masks, settings.holdout, dataset.partition)
    return [split if settings.holdout else split._replace(unlabeled=np.flatnonzero(~is_labeled))]


SOURCE = DatasetSource(
    "silhouettes",
    "challenge",
    _LAYOUT,
    list_tasks,
    create_splits,
    find_unused_files=trees.count_unused_files,
)
