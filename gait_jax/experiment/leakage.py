"""Detects leakage of training data into test splits, by identity name and by content."""

import contextlib
import logging
import os
from collections.abc import Iterable, Sequence

from gait_jax.data.dataset import Dataset, SplitDataset
from gait_jax.data.loading import load_dataset
from gait_jax.data.sources import load_source
from gait_jax.errors import UserError
from gait_jax.model.config import Config
from gait_jax.model.files import UNKNOWN_DATASET
from gait_jax.model.workdir import Origin, Workdir

_log = logging.getLogger(__name__)


def has_unknown_training_data(origin: Origin) -> bool:
    """Returns whether the model was imported, or started from a model that was."""
    return UNKNOWN_DATASET in origin.get_training_identities()


def uses_training_split(config: Config) -> bool:
    """Returns whether `config` learns from data: by training steps, a teacher or a kernel fit."""
    learning_options = (getattr(config.method, key, None) for key in ("kernel", "taught_by"))
    return bool(config.train.steps or any(learning_options))


def require_training_split(config: Config, identities: Sequence[str]) -> None:
    if uses_training_split(config) and len(identities) < 2:
        raise UserError(
            f"The training split has {len(identities)} identities; {config.method.name} requires "
            "at least 2. To score a trained model on this dataset, use `gait-jax evaluate`."
        )


def select_training_fingerprints(
    config: Config, dataset: Dataset, indices: Iterable[int]
) -> set[str]:
    return {dataset.fingerprints[i] for i in indices} if uses_training_split(config) else set()


def load_fingerprints(config: Config, origin: Origin, model: str | os.PathLike[str]) -> set[str]:
    """Returns the fingerprints of the records that trained `model`, a workdir or an exported file.

    A workdir of release 0.3.1 has none, so they are computed if its source files still exist.
    """
    workdir = Workdir(model)
    if workdir.path.is_dir() and not workdir.fingerprint_file.exists():
        with contextlib.suppress(UserError):
            return _recompute_fingerprints(config, origin)
    return workdir.read_fingerprints() | set(origin.fingerprint_sample)


def _recompute_fingerprints(config: Config, origin: Origin) -> set[str]:
    if load_source(config.data.name).layout is None or not uses_training_split(config):
        return set()  # Synthetic data is not rendered again for this.
    dataset = load_dataset(config.data, origin.data_folder).dataset
    identities = set(origin.people)
    indices = (i for i, label in enumerate(dataset.labels) if label.person in identities)
    return select_training_fingerprints(config, dataset, indices)


def require_no_leakage(
    test_sets: Iterable[SplitDataset], origin: Origin, fingerprints: set[str]
) -> None:
    """Raises if a test record has a training identity's name, or one of the `fingerprints`."""
    if has_unknown_training_data(origin):
        _log.warning(
            "The training identities of imported weights are unknown, so they may include test "
            "identities. Check which split the checkpoint was trained on."
        )
    for data in test_sets:
        name, dataset, indices = data.name, data.dataset, data.test_indices
        is_same_data = dataset.digest == origin.data_digest
        trained = origin.get_training_identities().get(origin.dataset if is_same_data else name, ())
        if leaked := sorted({dataset.labels[index].person for index in indices} & set(trained)):
            raise UserError(
                f"{len(leaked)} test identities, such as {leaked[0]}, have the names of people "
                "that this model was trained on. Remove them, or rename them if they differ."
            )
        if is_same_data and name == origin.dataset and not origin.earlier_people:
            continue  # Loading has compared this test split with the training split.
        if copies := [i for i in indices if dataset.fingerprints[i] in fingerprints]:
            raise UserError(
                f"{len(copies)} test records of {name}, such as {dataset.labels[copies[0]]}, have "
                "the pixels of records that this model was trained on. Remove their identities "
                "from the test split."
            )
