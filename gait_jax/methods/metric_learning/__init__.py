"""The baselines that CDDM is compared with."""

from typing import Literal

import numpy as np
import pydantic
from pydantic import PositiveFloat, PositiveInt

from gait_jax.errors import UserError
from gait_jax.methods.learner import Learner, LearnerSettings, Pairs
from gait_jax.methods.metric_learning import closed_forms
from gait_jax.methods.metric_learning.mlapg import MLAPG
from gait_jax.training.updates import Variables


class Settings(LearnerSettings):
    """KLFDA is `lfda` with the `rbf` kernel. Only `mlapg` takes steps.

    Attributes:
        ridge: Added to the covariance of matches, in `xqda` and `lfda`.
        dimensions: The number of PCA components in `kissme`, or of output axes in `lfda`.
    """

    metric: Literal["euclidean", "kissme", "xqda", "mlapg", "lfda", "nfst"]
    ridge: PositiveFloat = 1e-3
    dimensions: PositiveInt = 100

    @pydantic.model_validator(mode="after")
    def _validate_kernel(self) -> "Settings":
        if self.kernel is None and self.metric != "euclidean":
            raise ValueError(f"kernel is null, but metric={self.metric} requires linear or rbf")
        return self


def build(s: Settings) -> Learner:
    if s.metric == "mlapg":
        return MLAPG
    if s.metric == "euclidean":
        return Learner(lambda pairs: {}, (), lambda variables, x: x)

    def fit_projection(pairs: Pairs) -> Variables:
        pairs = Pairs(np.asarray(pairs.probes, float), np.asarray(pairs.gallery, float), pairs.same)
        projection = {
            "xqda": lambda: closed_forms.fit_xqda(pairs, s.ridge),
            "kissme": lambda: closed_forms.fit_kissme(pairs, s.dimensions),
            "lfda": lambda: closed_forms.fit_lfda(pairs, s.ridge, s.dimensions),
            "nfst": lambda: closed_forms.fit_nfst(pairs),
        }[s.metric]()
        if not projection.size:
            raise UserError(
                f"{s.metric} found no direction that separates the training identities."
            )
        return {"projection": {"params": projection.astype(np.float32)}}

    return Learner(fit_projection, (), lambda variables, x: x @ variables["projection"]["params"])
