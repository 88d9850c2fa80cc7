"""Strict conversion of another toolkit's named tensors to Flax variables."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from gait_jax.errors import UserError

VariablePath = tuple[str, ...]
_TORCH_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "var": "running_var",
}


def get_torch_name(path: Sequence[str]) -> str:
    """Returns PyTorch's name for a variable's `path` within its collection."""
    modules = [name for name in path[:-1] if name != "BatchNorm_0"]
    return ".".join([*modules, _TORCH_LEAF_NAMES.get(path[-1], path[-1])])


def transpose_kernel(tensor: np.ndarray) -> np.ndarray:
    """Converts PyTorch's (out, in, *spatial) to (*spatial, in, out). Vectors are unchanged."""
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor


class ForeignTensor(NamedTuple):
    """A checkpoint's tensor, and the conversion of its layout to the variable's."""

    name: str
    convert: Callable[[np.ndarray], np.ndarray] = transpose_kernel


class CheckpointLayout(NamedTuple):
    """Where another toolkit stores a network's variables.

    Attributes:
        locate_tensor: A variable's path -> its tensor, or None if it is not imported.
        ignored: Glob patterns of the tensors that no variable needs, such as a classifier's.
    """

    locate_tensor: Callable[[VariablePath], ForeignTensor | None]
    ignored: tuple[str, ...] = ()


def convert_tensors(
    tensors: Mapping[str, np.ndarray], shapes: Any, layout: CheckpointLayout, source: str
) -> dict[str, Any]:
    """Returns the float32 variables that `layout` locates, nested as in `shapes`.

    Raises:
        UserError: If a tensor of `source` is missing, unexpected, not finite or of another shape.
    """
    variables, used_names = {}, set()
    for path, expected in flatten_dict(shapes).items():
        if (foreign := layout.locate_tensor(path)) is None:
            continue
        if foreign.name not in tensors:
            raise UserError(f"{source} has no tensor {foreign.name}, which the model requires.")
        tensor = tensors[foreign.name]
        try:
            converted = foreign.convert(tensor)
        except ValueError:
            converted = None
        if converted is None or converted.shape != expected.shape:
            raise UserError(
                f"The tensor {foreign.name} in {source} has shape {tensor.shape}, which does not "
                f"convert to the shape {expected.shape} of {'/'.join(path)}."
            )
        variables[path] = converted.astype(np.float32)
        if not np.isfinite(variables[path]).all():
            raise UserError(f"The tensor {foreign.name} in {source} has NaN or infinite values.")
        used_names.add(foreign.name)
    for name in sorted(tensors.keys() - used_names):
        if not any(fnmatchcase(name, glob) for glob in ("*num_batches_tracked", *layout.ignored)):
            raise UserError(f"{source} has a tensor {name}, which the model does not use.")
    return unflatten_dict(variables)
