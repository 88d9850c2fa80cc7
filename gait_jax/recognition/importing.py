"""Converts a checkpoint of OpenGait or torchreid to a model file."""

import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from gait_jax.errors import UserError, wrap_read_errors
from gait_jax.methods.method import Method
from gait_jax.model.config import load_config
from gait_jax.model.files import SUFFIX, UNKNOWN_DATASET, is_classifier, serialize_model
from gait_jax.model.trained import Model
from gait_jax.model.workdir import Origin
from gait_jax.nn.foreign import CheckpointLayout, convert_tensors
from gait_jax.recognition import legacy_checkpoints
from gait_jax.storage import write_file
from gait_jax.training.updates import Variables

Tensors = dict[str, np.ndarray]
_HINT = f"Expected a PyTorch checkpoint, or a state dict in a {SUFFIX} file."
_STATE_KEYS = ("model", "state_dict")  # In OpenGait's and torchreid's training checkpoints.
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # From DataParallel and torch.compile.
# torchreid stores its rank-1 as a NumPy scalar. NumPy 1 and 2 pickle that under different names.
_NUMPY_SCALAR_GLOBALS: list[Any] = [
    *(
        (np.float32().__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
    np.dtype,
    np.dtypes.Float32DType,
    np.dtypes.Float64DType,
    np.dtypes.Int64DType,
]


def _select_state_dict(content: Any, tensor_type: type, path: Path) -> Mapping[str, Any]:
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}, not a state dict.")
    state = next((content[k] for k in _STATE_KEYS if isinstance(content.get(k), Mapping)), content)
    for name, value in state.items():
        if not isinstance(name, str) or not isinstance(value, tensor_type):
            raise UserError(
                f"The entry {name!r} of {path} is not a tensor. Expected a state dict, at the top "
                f"level or under the key {' or '.join(_STATE_KEYS)}."
            )
    return state


def _read_torch_archive(path: Path) -> Tensors:
    try:
        import torch
    except ModuleNotFoundError:
        raise UserError(
            f"Reading {path} requires PyTorch. Install the extra `gait-jax[torch]`, or save the "
            f"state dict as {SUFFIX}."
        ) from None
    with torch.serialization.safe_globals(_NUMPY_SCALAR_GLOBALS):
        content = torch.load(path, "cpu", weights_only=True)
    state = _select_state_dict(content, torch.Tensor, path)
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}


def _read_tensors(path: Path) -> Tensors:
    if path.suffix.lower() == SUFFIX:
        return safetensors.numpy.load_file(path)
    with path.open("rb") as file:
        header = file.read(len(legacy_checkpoints.HEADER))
    try:
        if header.startswith(b"PK"):
            return _read_torch_archive(path)
        if header != legacy_checkpoints.HEADER:
            raise ValueError("its format is unknown")
        content, storages = legacy_checkpoints.parse_checkpoint(path.read_bytes())
    except pickle.UnpicklingError:
        raise UserError(
            f"{path} is damaged, or holds Python objects that could run code when loaded. Save "
            "only the weights: torch.save(model.state_dict(), path)."
        ) from None
    state = _select_state_dict(content, legacy_checkpoints.StoredTensor, path)
    return {name: tensor.to_array(storages) for name, tensor in state.items()}


def read_checkpoint(path: Path) -> Tensors:
    """Returns the state dict in `path`, without the name prefixes of wrapper modules."""
    if not path.is_file():
        raise UserError(f"The checkpoint {path} does not exist, or is not a file.")
    with wrap_read_errors(path, _HINT):
        stored = _read_tensors(path)
    tensors = {}
    for stored_name, tensor in stored.items():
        if (name := _WRAPPER_PREFIX.sub("", stored_name)) in tensors:
            raise UserError(f"{path} has the tensor {name} twice, under different prefixes.")
        tensors[name] = tensor
    return tensors


def _convert_variables(method: Method, layout: CheckpointLayout, path: Path) -> Variables:
    """Omits the classifiers. A variable that `layout` does not locate keeps its initial value."""

    def init_networks() -> Variables:
        variables = method.init(jax.random.key(0))
        return {name: network for name, network in variables.items() if not is_classifier(name)}

    shapes = jax.eval_shape(init_networks)
    variables = flatten_dict(convert_tensors(read_checkpoint(path), shapes, layout, str(path)))
    if len(variables) < len(flatten_dict(shapes)):
        variables = flatten_dict(jax.jit(init_networks)()) | variables
    return unflatten_dict(variables)


def import_checkpoint(
    checkpoint: str | os.PathLike[str],
    config: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
) -> None:
    """Writes another toolkit's `checkpoint` to `out`, a .safetensors file for `gait_jax.load`.

    Args:
        config: The shipped config or YAML file that describes the checkpoint's architecture.
        overrides: Dotted keys and their values, such as `{"method.width": 0.5}`.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != SUFFIX:
        raise UserError(f"--out must name a {SUFFIX} file, not {out}.")
    if out.exists():
        raise UserError(f"--out {out} already exists. Delete it, or choose another path.")
    settings = load_config(os.fspath(config), overrides)
    method = settings.build(0, [])
    if (layout := method.checkpoint_layout) is None:
        raise UserError(
            f"--config {config} has the method {settings.method.name}, which imports no checkpoint."
        )
    variables = _convert_variables(method, layout, Path(checkpoint).expanduser())
    origin = Origin(Path(config).stem, {}, None, dataset=UNKNOWN_DATASET)
    write_file(
        out, serialize_model(Model(settings, origin, variables, settings.create_input_spec()))
    )
