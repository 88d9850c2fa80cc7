"""The `data.walkers` keys of a config."""

from typing import Literal

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from gait_jax.settings import Settings


class WalkerSettings(Settings):
    """The size and rendering style of the synthetic dataset.

    Attributes:
        views: In degrees. With the look `anywhere`, sequences take every heading, and are
            labeled with the nearest of these.
        frames: Per sequence. With the look `anywhere`, a short or slow clip has fewer.
        look: A clean `studio`, or `anywhere`: a random camera, with segmentation errors.
        bags, clothes: The fractions of training sequences with a bag, and in changed clothes.
        faults: The relative rate of shadows, holes and missing parts in `anywhere`, from 0 to 1.
        templates_only: Store each training sequence as its GEI alone.
    """

    train_people: PositiveInt = 250
    walks_per_person: PositiveInt = 8
    test_people: PositiveInt = 25
    views: tuple[int, ...] = Field(default=(0, 36, 72, 108, 144, 180), min_length=1)
    frames: PositiveInt = 12
    seed: NonNegativeInt = 0
    look: Literal["studio", "anywhere"] = "studio"
    bags: NonNegativeFloat = 0.2
    clothes: NonNegativeFloat = 0.2
    faults: float = Field(default=0.7, ge=0, le=1)
    templates_only: bool = False

    @pydantic.model_validator(mode="after")
    def _validate_fractions(self) -> "WalkerSettings":
        if self.bags + self.clothes > 1:
            raise ValueError("bags and clothes are fractions, so their sum must be at most 1")
        return self
