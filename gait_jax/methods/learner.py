"""The interface of full-batch metric learning methods on fixed features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field

from gait_jax.data.settings import DescriptorDataSettings
from gait_jax.features.descriptor_input import DescriptorInput, Pairs
from gait_jax.features.settings import Feature
from gait_jax.methods.method import Embedding, Method, MethodSettings
from gait_jax.training.updates import Update, Variables


class LearnerSettings(MethodSettings):
    """The base settings of metric learning methods.

    Attributes:
        features: Concatenated and L2-normalized.
        kernel: The input is coordinates in the span of the training features, under this
            kernel. With null it is the features themselves.
    """

    features: tuple[Feature, ...] = Field(min_length=1)
    kernel: Literal["linear", "rbf"] | None = "linear"

    data_keys = DescriptorDataSettings

    def create_input_spec(self, data: Any) -> DescriptorInput:
        return DescriptorInput(self.features, self.kernel)


@dataclass(frozen=True)
class Learner:
    """A metric learner. `start` returns the initial variables, which `updates` then train."""

    start: Callable[[Pairs], Variables]
    updates: Sequence[Update]
    embed: Callable[[Variables, Array], Array]

    def create_method(self) -> Method:
        """The solvers need float32 products, where a GPU's default is TensorFloat-32."""
        embeddings = {"features": Embedding(self.embed)}
        return Method(
            lambda key: {}, self.updates, embeddings, fit=self.start, matmul_precision="highest"
        )


def compute_balanced_weights(same: Array) -> Float[Array, "probes gallery"]:
    """Returns weights of 1 / N⁺ for the positive pairs in `same`, and 1 / N⁻ for the negative."""
    return jnp.where(same, 1 / same.sum(), 1 / (~same).sum())
