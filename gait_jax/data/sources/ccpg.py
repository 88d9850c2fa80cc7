"""CCPG (Li et al., CVPR 2023): 16,566 sequences of 200 identities, from 10 cameras.

An outfit code numbers the upper and the lower garment, and may add a bag: U0_D0_BG.
"""

import re
from pathlib import Path

import numpy as np

from gait_jax.data import lists
from gait_jax.data.dataset import Dataset, Split
from gait_jax.data.protocols import Masks, create_masked_split
from gait_jax.data.records import Label, PreparationTask
from gait_jax.data.settings import DataSettings
from gait_jax.data.sources import DatasetSource, trees

_LAYOUT = (
    "frames (CCPG_G_SIL/000/U0_D0/01_0/*.png) "
    "or OpenGait's pickles (000/U0_D0/01_0/01_0-aligned-sils.pkl or 01_0.pkl)"
)
_PATTERN = re.compile(r"/(\d{3})/(U\d_D\d(?:_BG)?)/((\d+)_\d+)\Z")
_TRAIN_IDENTITY_COUNT = 100
# The outfits for a change of all clothes, the upper garment, the lower garment and the bag.
_PROBE_OUTFITS = {"cl": "U0_D0 U0_D0_BG", "up": "U3_D3", "dn": "U1_D0", "bg": "U0_D0_BG"}
_GALLERY_OUTFITS = {"cl": "U1_D1 U2_D2 U3_D3", "up": "U0_D3", "dn": "U1_D1", "bg": "U0_D0"}


def parse_label(path: str) -> Label | None:
    """The last directory is the camera and the sequence's number."""
    if not (match := _PATTERN.search(path.upper())):
        return None
    identity, outfit, sequence, camera = match.groups()
    return Label(identity, f"{outfit}-{sequence}", camera)


def list_tasks(root: Path, settings: DataSettings) -> list[PreparationTask]:
    return trees.list_sequence_tasks(lists.find_path(root, "CCPG_G_SIL") or root, parse_label)


def create_splits(dataset: Dataset, settings: DataSettings) -> list[Split]:
    outfits = [label.sequence.partition("-")[0] for label in dataset.labels]
    probes, galleries = (
        {name: np.isin(outfits, codes.split()) for name, codes in outfits_by_name.items()}
        for outfits_by_name in (_PROBE_OUTFITS, _GALLERY_OUTFITS)
    )
    train_identities = {f"{identity:03d}" for identity in range(_TRAIN_IDENTITY_COUNT)}
    masks = Masks(train_identities, np.any(list(galleries.values()), axis=0), probes, galleries)
    return [create_masked_split(dataset.labels, masks, settings.holdout, dataset.partition)]


SOURCE = DatasetSource(
    "silhouettes",
    "conditions",
    _LAYOUT,
    list_tasks,
    create_splits,
    find_unused_files=trees.count_unused_files,
)
