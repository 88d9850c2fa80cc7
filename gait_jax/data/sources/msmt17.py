"""MSMT17 (Wei et al., CVPR 2018): 126,441 images of 4,101 identities, from 15 cameras.

Labels restart at 0 in the test lists, so each identity's name starts with "train" or "test".
"""

import re
from collections.abc import Iterator
from pathlib import Path

from gait_jax.data import lists
from gait_jax.data.crops import create_crop_tasks
from gait_jax.data.records import Label, PreparationTask
from gait_jax.data.sources import DatasetSource
from gait_jax.data.splits import create_retrieval_splits
from gait_jax.errors import UserError

_LAYOUT = (
    "list_train.txt, list_val.txt, list_query.txt and list_gallery.txt, "
    "and train and test (V1) or mask_train_v2 and mask_test_v2 (V2)"
)
_SPLIT_CODES = {"train": {"train": "t", "val": "t"}, "test": {"query": "q", "gallery": "g"}}
_EXAMPLE_LINE = "0000/0000_045_12_0303morning_0006_2.jpg 0"
_LINE_PATTERN = re.compile(r"(\d+/\d+_\d+_(\d+)_[\w.]+)\s+(\d{1,9})")


def _read_list(path: Path, subset: str, directory: Path) -> Iterator[tuple[str, Label, Path]]:
    """Yields each line's location, label and image. The camera is the third field of a name."""
    for line_number, line in lists.read_lines(path).items():
        location = f"{path}, line {line_number}"
        if not (match := _LINE_PATTERN.fullmatch(line.replace("\\", "/"))):
            raise UserError(f"{location} is {line[:80]!r}; expected the form {_EXAMPLE_LINE!r}.")
        name, camera, identity = match.groups()
        if not (image_path := directory / name).is_file():
            raise UserError(f"{location}: {image_path} does not exist.")
        yield location, Label(f"{subset}-{int(identity):04d}", name, camera), image_path


def list_tasks(root: Path, settings: object) -> list[PreparationTask]:
    """Trains on list_train.txt and list_val.txt, which are the paper's 32,621 training images."""
    entries, list_paths, locations = [], [], dict[Path, str]()
    for subset, split_codes in _SPLIT_CODES.items():
        if (directory := lists.find_path(root, subset, f"mask_{subset}_v2")) is None:
            continue
        for name, split_code in split_codes.items():
            list_paths.append(lists.require_path(root, f"list_{name}.txt", "MSMT17's archive"))
            for location, label, path in _read_list(list_paths[-1], subset, directory):
                if (first_location := locations.setdefault(path, location)) != location:
                    raise UserError(f"{location}: {path.name} is already in {first_location}.")
                entries.append((label, path, split_code))
    tasks = create_crop_tasks(entries)
    return tasks and [*tasks, PreparationTask("", tuple(map(str, list_paths)), list)]


SOURCE = DatasetSource("images", "retrieval", _LAYOUT, list_tasks, create_retrieval_splits)
