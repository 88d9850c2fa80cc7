"""Reads trees with one directory per sequence, which holds its frames or OpenGait's pickles."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import batched, groupby
from pathlib import Path

from gait_jax.data import files
from gait_jax.data.records import Label, PreparationTask, SkippedInput
from gait_jax.errors import UserError

_MAX_SEQUENCES_PER_TASK = 128
# In order of precedence. SUSTech1K's "sync" pickles are subsampled to the LiDAR's frame rate.
_SILHOUETTE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (r"^(?!.*sync).*(sils_aligned|aligned-sils)", r"^(?!.*(sync|lidar)).*sil")
]


def _select_pickle(directory: Path, names: list[str]) -> str:
    for candidates in (names, *(list(filter(p.search, names)) for p in _SILHOUETTE_PATTERNS)):
        if len(candidates) == 1:
            return candidates[0]
    raise UserError(
        f"{directory} has the pickles {', '.join(names)}, and their names do not tell which holds "
        "the silhouettes. Keep one, or put 'sil' in the name of only that one."
    )


def _find_sequences(
    root: Path, parse_label: Callable[[str], Label | None]
) -> Iterator[tuple[Label, Path]]:
    for directory, names in files.walk_directories(root):
        if label := parse_label(directory.absolute().as_posix()):
            if pickles := list(filter(files.is_pickle, names)):
                yield label, directory / _select_pickle(directory, pickles)
            elif any(map(files.is_image, names)):
                yield label, directory


def list_sequence_tasks(
    root: Path, parse_label: Callable[[str], Label | None]
) -> list[PreparationTask]:
    """Returns the tasks for the directories in `root` whose paths `parse_label` accepts."""
    sequences = sorted(_find_sequences(root, parse_label))
    return [
        task
        for _, group in groupby(sequences, lambda sequence: sequence[0].person)
        for batch in batched(group, _MAX_SEQUENCES_PER_TASK)
        for task in files.create_identity_tasks(root, batch)
    ]


def count_unused_files(root: Path, tasks: Iterable[PreparationTask]) -> list[SkippedInput]:
    """Returns one entry per extension, since other modalities have millions of files."""
    used_paths = {os.path.abspath(path) for task in tasks for path in task.paths}
    counts, first_paths = Counter[str](), dict[str, str]()
    for directory, names in files.walk_directories(root):
        prefix = os.path.abspath(directory)
        for name in names:
            is_frame = prefix in used_paths and files.is_image(name)
            if is_frame or f"{prefix}{os.sep}{name}" in used_paths or files.is_system_file(name):
                continue
            counts[extension := name.rpartition(".")[2].lower()] += 1
            if extension not in first_paths:
                first_paths[extension] = os.path.relpath(directory / name, root)
    detail = "not a silhouette sequence in the dataset's layout"
    return [
        SkippedInput("unused file", first_paths[key] + " and others" * (count > 1), detail, count)
        for key, count in counts.items()
    ]
