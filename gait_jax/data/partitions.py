"""OpenGait's partition files: JSON lists of training identities, test identities and probes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gait_jax.data import lists
from gait_jax.data.records import Label, SkippedInput
from gait_jax.errors import UserError

_KEYS = ("TRAIN_SET", "TEST_SET", "PROBE_SET", "GALLERY_SET")


def _list_record_names(label: Label) -> set[str]:
    """Returns the ways in which OpenGait may have joined the directory names of `label`."""
    identity, sequence, view = label
    suffixes = sequence, f"{sequence}-{view}", f"{view}-{sequence}"
    return {f"{identity}-{suffix}" for suffix in suffixes}


class Partition(NamedTuple):
    """Sorted names. `probes` and `gallery` name sequences, as "0002-camid33_videoid2-seq0"."""

    train: list[str]
    test: list[str]
    probes: list[str]
    gallery: list[str]

    @property
    def lists_sequences(self) -> bool:
        return bool(self.probes or self.gallery)

    def mark_sequences(self, labels: Sequence[Label]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the probe mask and the gallery mask. An absent list complements the other."""
        is_probe, is_gallery = (
            np.array([not names.isdisjoint(_list_record_names(label)) for label in labels])
            for names in (set(self.probes), set(self.gallery))
        )
        return is_probe if self.probes else ~is_gallery, is_gallery if self.gallery else ~is_probe

    def find_mismatches(self, labels: Sequence[Label], path: Path) -> list[SkippedInput]:
        """Returns the names that only the data or only the file has. Raises if no test one fits."""
        identities, listed = {label.person for label in labels}, {*self.train, *self.test}
        if identities.isdisjoint(self.test):
            raise UserError(
                f"The data has no identity in the TEST_SET of {path}. The file has names such as "
                f"{self.test[0]!r}, and the data has names such as {max(identities)!r}."
            )
        sequences = {*self.probes, *self.gallery}
        absent = sequences.difference(*map(_list_record_names, labels))
        if sequences and absent == sequences:
            raise UserError(
                f"The data has no sequence that {path} lists. The file has names such as "
                f"{min(absent)!r}, and the data has names such as {str(labels[-1])!r}."
            )
        groups = (
            ("unlisted identity", identities - listed, f"not in {path.name}"),
            ("missing identity", listed - identities, f"in {path.name}, but not in the data"),
            ("missing sequence", absent, f"in {path.name}, but not in the data"),
        )
        return [
            SkippedInput(kind, n, detail) for kind, names, detail in groups for n in sorted(names)
        ]


def _parse_names(path: Path, key: str, names: Any) -> list[str]:
    if not isinstance(names, list):
        raise UserError(f"{path}: {key} must be a list of names, not {type(names).__name__}.")
    for name in names:
        if not isinstance(name, str):
            raise UserError(f'{path}: {key} has {name!r}, but a name is a string, such as "001".')
    return sorted({name.strip() for name in names})


def read_partition(path: Path) -> Partition:
    text = lists.read_text(path)
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    keys = [key for key, _ in pairs] if isinstance(pairs, tuple) else []
    if len(set(keys)) < len(keys) or not {*_KEYS[:2]} <= set(keys) <= {*_KEYS}:
        raise UserError(
            f"{path} has the keys {keys}. It must have TRAIN_SET and TEST_SET, and may have "
            "PROBE_SET and GALLERY_SET, each once."
        )
    partition = Partition(*(_parse_names(path, key, dict(pairs).get(key, [])) for key in _KEYS))
    if not partition.test:
        raise UserError(f"{path}: TEST_SET is empty.")
    for first, second in ((0, 1), (2, 3)):
        if shared := set(partition[first]) & set(partition[second]):
            raise UserError(f"{path}: {min(shared)} is in both {_KEYS[first]} and {_KEYS[second]}.")
    return partition
