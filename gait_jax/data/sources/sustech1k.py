"""SUSTech1K (Shen et al., CVPR 2023): 25,239 sequences of 1,050 identities, from 12 views.

Only the camera's aligned silhouettes are read.
"""

import re
from pathlib import Path

import numpy as np

from gait_jax.data.dataset import Dataset, Split
from gait_jax.data.protocols import Masks, create_masked_split
from gait_jax.data.records import Label, PreparationTask
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import DatasetSource, trees

_LAYOUT = (
    "pickles (0000/00-nm/000/06-000-Camera-Sils_aligned.pkl) "
    "or frames (0000/00-nm/000/Sils_aligned/*.png)"
)
_PATTERN = re.compile(r"/(\d{4})/(\d\d-[\w-]+)/(\d{3}(?:-\w+)?)(?:/sils_aligned)?\Z")
# A sequence name lists its covariates, as in "01-bg-nt", so the probe sets overlap.
_GALLERY_PATTERN = "00-nm"
_PROBE_PATTERNS = (
    {"nm": "01-nm"}
    | {covariate: covariate for covariate in ("bg", "cl", "cr", "ub", "uf", "oc", "nt")}
    | {"overall": "0[1-4]"}
)


def parse_label(path: str) -> Label | None:
    match = _PATTERN.search(path.lower())
    return Label(*match.groups()) if match else None


def list_tasks(root: Path, settings: DataSettings) -> list[PreparationTask]:
    return trees.list_sequence_tasks(root, parse_label)


def create_splits(dataset: Dataset, settings: DataSettings) -> list[Split]:
    def mark_sequences(pattern: str) -> np.ndarray:
        return np.array([bool(re.search(pattern, label.sequence)) for label in dataset.labels])

    probes = {name: mark_sequences(pattern) for name, pattern in _PROBE_PATTERNS.items()}
    masks = Masks(set(), mark_sequences(_GALLERY_PATTERN), probes)
    return [create_masked_split(dataset.labels, masks, settings.holdout, dataset.partition)]


SOURCE = DatasetSource(
    "silhouettes",
    "conditions",
    _LAYOUT,
    list_tasks,
    create_splits,
    partition_name="SUSTech1K.json",
    find_unused_files=trees.count_unused_files,
)
