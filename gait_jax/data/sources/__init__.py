"""Dataset sources: where a dataset's files are, and how its records are split."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gait_jax import registry
from gait_jax.data import unused_files
from gait_jax.data.dataset import Dataset, EvaluatorName, Modality, Split
from gait_jax.data.protocols import Roles, create_split
from gait_jax.data.records import PreparationTask, SkippedInput
from gait_jax.errors import UserError

_ENTRY_POINT_GROUP = "gait_jax.datasets"
_BUILTIN = {
    name: f"{__name__}.{target}"
    for name, target in {
        "casia_b": "casia_b:SOURCE",
        "ou_mvlp": "ou_mvlp:SOURCE",
        "gait3d": "gait3d:SOURCE",
        "grew": "grew:SOURCE",
        "sustech1k": "sustech1k:SOURCE",
        "ccpg": "ccpg:SOURCE",
        "walkers": "walkers:SOURCE",
        "folders": "folders:SOURCE",
        "viper": "appearance:VIPER",
        "prid450s": "appearance:PRID450S",
        "grid": "appearance:GRID",
        "3dpes": "appearance:THREE_DPES",
        "market1501": "appearance:MARKET",
        "dukemtmc_reid": "appearance:MARKET",
        "cuhk03": "appearance:CUHK03",
        "msmt17": "msmt17:SOURCE",
        "mars": "mars:SOURCE",
        "crops": "appearance:CUSTOM",
    }.items()
}


class DatasetSource(NamedTuple):
    """A dataset's reader and protocol.

    Attributes:
        layout: Describes the expected files, for error messages. None means generated data.
        list_tasks: (source directory, `data` settings) -> the tasks that read the records.
        create_splits: (Dataset, `data` settings) -> the splits. A network trains on the first.
            They must follow `Dataset.partition`, if there is one.
        is_custom: The labels are a user's, so copies across the split are an error.
        has_tracklets: Each record of the modality "images" has several images.
        partition_name: The partition file that the data directory must have, by default.
        find_unused_files: (source directory, tasks) -> the files to report as unused.
    """

    modality: Modality
    evaluator: EvaluatorName
    layout: str | None
    list_tasks: Callable[[Path, Any], list[PreparationTask]]
    create_splits: Callable[[Any, Any], list[Split]]
    is_custom: bool = False
    has_tracklets: bool = False
    partition_name: str | None = None
    find_unused_files: Callable[[Path, Any], list[SkippedInput]] = unused_files.find_unused_files

    @property
    def record_type(self) -> str:
        """Selects the subclass of `Dataset`."""
        return "tracklets" if self.has_tracklets else self.modality


def create_cross_view_source(
    layout: str | None,
    list_tasks: Callable[[Path, Any], list[PreparationTask]],
    assign_roles: Callable[[Dataset, Any], Roles],
) -> DatasetSource:
    """Returns a source of silhouettes with one split."""

    def create_splits(dataset: Dataset, settings: Any) -> list[Split]:
        roles = assign_roles(dataset, settings)
        return [create_split(dataset.labels, roles, settings.holdout, dataset.partition)]

    return DatasetSource("silhouettes", "cross_view", layout, list_tasks, create_splits)


def list_source_names() -> list[str]:
    return registry.list_names(_ENTRY_POINT_GROUP, _BUILTIN)


def load_source(name: str, modality: Modality | None = None) -> DatasetSource:
    """Returns the source called `name`, which must have `modality` if that is given."""
    source = registry.load_entry(_ENTRY_POINT_GROUP, _BUILTIN, name, "data.name")
    if modality not in (None, source.modality):
        custom_name = {"silhouettes": "folders", "images": "crops"}[modality]
        raise UserError(
            f"data.name is {name}, which holds {source.modality}, but the method takes "
            f"{modality}. For a custom dataset, use data.name={custom_name}."
        )
    return source
