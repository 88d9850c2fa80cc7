"""Cross-view gait recognition and person re-identification in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from gait_jax.caller_state import preserve_caller_state

if TYPE_CHECKING:
    from gait_jax.data.silhouettes import gei
    from gait_jax.evaluation.scoring import score, score_distances
    from gait_jax.experiment.api import evaluate, run
    from gait_jax.experiment.scaling.study import scale
    from gait_jax.recognition.embedding import load
    from gait_jax.recognition.export import export
    from gait_jax.recognition.gallery import Gallery
    from gait_jax.recognition.importing import import_checkpoint
    from gait_jax.recognition.video import find_walks

__version__ = "0.4.0.dev0"
__all__ = [
    "Gallery",
    "evaluate",
    "export",
    "find_walks",
    "gei",
    "import_checkpoint",
    "load",
    "run",
    "scale",
    "score",
    "score_distances",
]

_MODULES_BY_NAME = {
    "Gallery": "recognition.gallery",
    "evaluate": "experiment.api",
    "export": "recognition.export",
    "find_walks": "recognition.video",
    "gei": "data.silhouettes",
    "import_checkpoint": "recognition.importing",
    "load": "recognition.embedding",
    "run": "experiment.api",
    "scale": "experiment.scaling.study",
    "score": "evaluation.scoring",
    "score_distances": "evaluation.scoring",
}


def __getattr__(name: str) -> Any:
    # Lazy imports: `gait-jax --help` and the preparation workers must not load JAX.
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'gait_jax' has no attribute '{name}'")
    with preserve_caller_state():
        value = getattr(importlib.import_module(f"gait_jax.{_MODULES_BY_NAME[name]}"), name)
    if not isinstance(value, type):
        value = preserve_caller_state()(value)
        value.__module__ = __name__  # pickle looks a function up by its module and name.
    return globals().setdefault(name, value)
