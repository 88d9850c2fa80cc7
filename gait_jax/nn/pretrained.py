"""Resolution and loading of pretrained weights, and their input normalization."""

import json
from pathlib import Path
from typing import NamedTuple

import huggingface_hub
import numpy as np
import safetensors.numpy
from huggingface_hub.errors import RemoteEntryNotFoundError

from gait_jax.errors import UserError, wrap_read_errors
from gait_jax.nn.convolution import Images

_WEIGHTS_FILE = "model.safetensors"
# The default revisions of the repositories that the configs and the docs name.
PINNED_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}


class Normalization(NamedTuple):
    """The mean and standard deviation of each RGB channel, for values in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def to_arrays(self) -> np.ndarray:
        return np.array(self, np.float32).reshape(2, 1, 1, 1, 3)


IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def normalize_images(images: Images, normalization: Normalization = IMAGENET) -> Images:
    mean, std = normalization.to_arrays()
    return (images - mean) / std


def denormalize_images(images: Images) -> Images:
    mean, std = IMAGENET.to_arrays()
    return images * std + mean


def _download_file(source: str, filename: str) -> Path | None:
    """Returns None if the repository `source`, a NAME or NAME@REVISION, has no `filename`."""
    name, _, revision = source.partition("@")
    revision = revision or PINNED_REVISIONS.get(name, "main")
    try:
        cached = huggingface_hub.try_to_load_from_cache(name, filename, revision=revision)
        if cached is None:
            cached = huggingface_hub.hf_hub_download(name, filename, revision=revision)
    except RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise UserError(
            f"The weights '{source}' are not on disk, and {filename} could not be downloaded "
            f"({type(error).__name__}). Download their {_WEIGHTS_FILE} and JSON files from "
            "huggingface.co, and set the config's `weights` to that directory."
        ) from None
    return Path(cached) if isinstance(cached, str) else None


def _resolve_file(source: str, filename: str) -> Path | None:
    path = Path(source).expanduser()
    if path.is_file() and path.name != _WEIGHTS_FILE:  # Not a copy of a repository.
        return path if filename == _WEIGHTS_FILE else None
    directory = path.parent if path.is_file() else path
    if not (directory / _WEIGHTS_FILE).is_file():
        return _download_file(source, filename)
    return directory / filename if (directory / filename).is_file() else None


def resolve_weights_path(source: str) -> Path:
    """Resolves `source`: a weights file, a directory with model.safetensors, or a hub name."""
    if (file := _resolve_file(source, _WEIGHTS_FILE)) is None:
        raise UserError(f"The repository '{source}' has no {_WEIGHTS_FILE}.")
    return file


def read_normalization(source: str) -> Normalization:
    """Returns the normalization in timm's or transformers' config of `source`, or ImageNet's."""
    for filename, prefix in ("config.json", ""), ("preprocessor_config.json", "image_"):
        if (file := _resolve_file(source, filename)) is None:
            continue
        with wrap_read_errors(file, "Expected JSON with 3 means and 3 positive deviations."):
            config = json.loads(file.read_bytes())
            config = config.get("pretrained_cfg", config)
            if f"{prefix}mean" in config:
                values = (tuple(map(float, config[prefix + key])) for key in Normalization._fields)
                normalization = Normalization(*values)
                if (
                    not np.isfinite(arrays := normalization.to_arrays()).all()
                    or arrays[1].min() <= 0
                ):
                    raise ValueError(normalization)
                return normalization
    return IMAGENET


def read_weights(file: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is not a safetensors file: {error}.") from None
