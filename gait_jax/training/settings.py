"""The `train` keys of a config."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from gait_jax.data.sampling import FrameSampling, GeiSampling, ImageSampling
from gait_jax.settings import Settings


class LoopSettings(Settings):
    """The step count, checkpoint and log intervals, and device settings of a run.

    Attributes:
        validate_every: The interval at which the identities of `data.holdout` are scored.
        dtype: The dtype of activations in training. `auto` is bfloat16 on a GPU, float32 on a CPU.
        devices: The device count. The default is all devices.
        resident_gib: Training data larger than this is streamed.
        deterministic: Makes GPU results bitwise reproducible, as CPU results are, but slower.
    """

    steps: NonNegativeInt
    checkpoint_every: PositiveInt = 500
    log_every: PositiveInt = 25
    validate_every: PositiveInt | None = None
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    devices: PositiveInt | None = None
    resident_gib: NonNegativeFloat = 3.0
    deterministic: bool = False


class TrainSettings(LoopSettings, GeiSampling):
    """The `train` keys of a method whose inputs are GEIs."""


class FrameTrainSettings(LoopSettings, FrameSampling):
    """The `train` keys of a method whose inputs are frame sequences."""


class ImageTrainSettings(LoopSettings, ImageSampling):
    """The `train` keys of a method whose inputs are images."""


# These keys may change when a run resumes, since they affect the weights by rounding at most.
MUTABLE_KEYS = {
    "checkpoint_every",
    "log_every",
    "validate_every",
    "dtype",
    "devices",
    "resident_gib",
    "deterministic",
}
