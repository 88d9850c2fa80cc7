"""The `data` keys of a config."""

import os
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from gait_jax.settings import Settings
from gait_jax.simulation.settings import WalkerSettings


def resolve_data_root() -> Path:
    return Path(os.environ.get("GAIT_DATA") or "~/gait-data").expanduser().absolute()


class DataSettings(Settings):
    """Selects a gait dataset and its split.

    Attributes:
        size: Height and width of a model's input. Frames are cropped to this ratio, then resized.
        clips: The number of three-frame clips per sequence in the model input, after the GEI.
        protocol: CASIA-B's numbers of training and test identities. 24/50 is not published.
        partition: An OpenGait partition file, which replaces the default split. A relative
            path starts at the current directory, or else at the data directory.
        test_fraction, split_seed: Control the split by identity of `folders`.
        holdout: The number of training identities to hold out and score instead of the test
            identities. Use it for hyperparameter tuning.
    """

    name: str
    size: tuple[PositiveInt, PositiveInt] = (64, 44)
    clips: NonNegativeInt = 0
    protocol: Literal["74/50", "62/62", "24/100", "24/50"] = "74/50"
    partition: str | None = None
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.3
    split_seed: NonNegativeInt = 0
    holdout: NonNegativeInt = 0
    walkers: WalkerSettings = WalkerSettings()

    modality: ClassVar[Literal["silhouettes"]] = "silhouettes"
    pairs: ClassVar[int] = 0
    targets: ClassVar[tuple[str, ...]] = ()

    @pydantic.field_validator("size")
    @classmethod
    def _validate_aspect_ratio(cls, size: tuple[int, int]) -> tuple[int, int]:
        if size[1] > size[0]:
            raise ValueError("is [height, width], and the width may not exceed the height")
        return size

    @pydantic.model_validator(mode="after")
    def _reject_protocol_with_partition(self) -> "DataSettings":
        if self.partition and self.protocol != "74/50":
            raise ValueError("protocol and partition both select the identities; set one of them")
        return self


class RetrievalDataSettings(Settings):
    """Selects a re-identification dataset and its splits.

    Attributes:
        splits: The maximum split count. Market-1501, DukeMTMC-reID and CUHK03 have one.
        partition: As in `DataSettings`. It gives one split.
        pairs: The number of training identities in a VIPeR-like subset, with one image from each
            of two cameras. The test identities are unused. Use it for hyperparameter tuning.
        holdout: The number of training identities whose images are all held out and scored
            instead of the test identities. Use it for hyperparameter tuning.
    """

    name: str
    splits: PositiveInt = 10
    split_seed: NonNegativeInt = 0
    partition: str | None = None
    pairs: NonNegativeInt = 0
    holdout: NonNegativeInt = 0

    modality: ClassVar[Literal["images"]] = "images"
    clips: ClassVar[int] = 0


class DescriptorDataSettings(RetrievalDataSettings):
    """The keys for a method on fixed features, which has no target datasets."""

    targets: ClassVar[tuple[str, ...]] = ()


class ImageDataSettings(RetrievalDataSettings):
    """The keys for a network on images.

    Attributes:
        size: Height and width of the network input, to which every image is resized.
        targets: Additional datasets for evaluation only. They are read from $GAIT_DATA.
        viewpoints: For a method that needs them: a table of front, side and back. The default is
            $GAIT_DATA/viewpoints/<name>.csv.
    """

    size: tuple[PositiveInt, PositiveInt] = (256, 128)
    targets: tuple[str, ...] = ()
    viewpoints: str | None = None
