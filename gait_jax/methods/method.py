"""The interface between a method and the training loop: networks, updates and embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from gait_jax.data.inputs import InputSpec
from gait_jax.data.inputs.frames import FrameInput
from gait_jax.data.inputs.gei import GeiInput
from gait_jax.data.inputs.images import ImageInput
from gait_jax.data.settings import DataSettings, ImageDataSettings, resolve_data_root
from gait_jax.errors import UserError
from gait_jax.nn.foreign import CheckpointLayout
from gait_jax.nn.layers import unit
from gait_jax.settings import Settings
from gait_jax.training.settings import FrameTrainSettings, ImageTrainSettings, TrainSettings
from gait_jax.training.updates import Update, Variables


class MethodSettings(Settings):
    """The base of all method settings. Gait methods extend it directly."""

    name: str

    data_keys: ClassVar[type[Settings]] = DataSettings
    train_keys: ClassVar[type[Settings]] = TrainSettings

    def create_input_spec(self, data: Any) -> InputSpec:
        return GeiInput(data.size, data.clips)

    @property
    def taught_by(self) -> "Teacher | None":
        return None


class SequenceMethodSettings(MethodSettings):
    """The keys of a network whose input is `Frames`."""

    train_keys = FrameTrainSettings

    def create_input_spec(self, data: Any) -> InputSpec:
        return FrameInput(data.size)


class Teacher(Settings):
    """A run on the same data that must finish before the student's. `name` is its config name.

    Attributes:
        workdir: Where it is, or is to be trained. The default is `name` beside the student's
            workdir if that holds the same run, and else `teacher` inside the student's.
    """

    name: str
    workdir: str | None = None
    train: ImageTrainSettings
    method: MethodSettings


class PictureMethodSettings(MethodSettings):
    """The base settings of networks for person images."""

    data_keys = ImageDataSettings
    train_keys = ImageTrainSettings

    @property
    def needs_viewpoints(self) -> bool:
        return False

    def create_input_spec(self, data: Any) -> InputSpec:
        table = data.viewpoints or resolve_data_root() / "viewpoints" / f"{data.name}.csv"
        return ImageInput(data.size, Path(table).expanduser() if self.needs_viewpoints else None)


class Task(NamedTuple):
    """The properties of the dataset and the run that a method is built for.

    Attributes:
        people: The number of training identities.
        views: The views' names. There is one empty name if they are unknown.
        per_person: The number of consecutive examples per identity in a batch.
        channels: Three for images. For sequences, the GEI and then the frames of any clips.
    """

    size: tuple[int, int]
    people: int
    views: Sequence[str]
    per_person: int
    steps: int
    channels: int = 1
    input_spec: InputSpec | None = None

    def create_example(self) -> Any:
        """Returns a model input of one zero example, for initialization."""
        assert self.input_spec is not None
        return self.input_spec.wrap_pixels(jnp.zeros((1, *self.input_spec.get_example_shape())))

    def require_views(self, method: str) -> None:
        if len(self.views) < 2:
            raise UserError(
                f"{method} needs view labels, with at least two views. Lay the data out as "
                "person/view/walk/frames or give its table a view column, or choose a method "
                "that needs none, such as stn_casia_b_cpu."
            )


class Embedding(NamedTuple):
    """A matching rule.

    Attributes:
        embed: (variables, model input) -> features (batch, dim) or (batch, parts, dim).
        embed_at_view: (variables, model input, view indices) -> features. If given, it embeds each
            probe once per gallery view.
        distance: `parts` is the mean of the parts' Euclidean distances. `cosine` is the Euclidean
            distance of the normalized features, which ranks as the cosine does.
    """

    embed: Callable[[Variables, Any], Array]
    embed_at_view: Callable[[Variables, Any, Array], Array] | None = None
    distance: Literal["euclidean", "cosine", "parts"] = "euclidean"

    def arrange_parts(self, features: Array) -> Array:
        """Returns (batch, parts, dim) features whose mean part distance is `distance`."""
        features = features.astype(jnp.float32)
        if self.distance == "parts":
            return features.reshape(len(features), -1, features.shape[-1])
        features = features.reshape(len(features), 1, -1)
        return unit(features) if self.distance == "cosine" else features


@dataclass(frozen=True)
class Method:
    """A method, sized for one task.

    Attributes:
        init: Random key -> every network's variables.
        embeddings: By name. The first gives the primary metrics.
        translate: For methods that synthesize other views: (variables, images, view
            numbers) -> the new images, with any attention map as a second channel.
        inherit: A teacher's variables, or none -> the variables that are not randomly initialized.
            It may read files, and is called only when a run starts.
        swap: (variables, images, targets) -> the former's appearance in the latter's poses.
        attention: By name: (variables, images) -> a spatial attention map.
        sees_clips: Whether it accepts clips of frames in addition to a GEI.
        fit: Replaces `init`: the whole training set -> the initial variables.
        matmul_precision: JAX's default matmul precision, in training and in inference.
        checkpoint_layout: Maps another toolkit's checkpoint to the variables of `init`.
    """

    init: Callable[[Array], Variables]
    updates: Sequence[Update]
    embeddings: Mapping[str, Embedding]
    translate: Callable[[Variables, Array, Array], Array] | None = None
    inherit: Callable[[Variables], Variables] = lambda teacher: {}
    swap: Callable[[Variables, Array, Array], Array] | None = None
    attention: Mapping[str, Callable[[Variables, Array], Array]] = field(default_factory=dict)
    sees_clips: bool = False
    fit: Callable[[Any], Variables] | None = None
    matmul_precision: str | None = None
    checkpoint_layout: CheckpointLayout | None = None
