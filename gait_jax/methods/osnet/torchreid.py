"""The names of OSNet's tensors in torchreid's checkpoints."""

import re

from gait_jax.nn.foreign import ForeignTensor, VariablePath, get_torch_name, transpose_kernel

_MODULE_NAMES = {
    "stem": "conv1",
    "reduce": "conv1",
    "pointwise": "conv1",
    "depthwise": "conv2",
    "expand": "conv3",
    "shortcut": "downsample",
    "norm": "bn",
    "sum_norm": "IN",
    "transition2": "conv5",
    "fc": "fc.0",
    "fc_norm": "fc.1",
}


def _rename_module(name: str, is_ain: bool) -> str:
    """torchreid has a separate class for AIN, which names streams and transitions differently."""
    match re.split(r"(\d)_?", name):
        case ["block", stage, "", block, ""]:
            return f"conv{int(stage) + 2}.{block}"
        case ["transition", "0" | "1" as stage, ""]:
            return f"pool{int(stage) + 2}.0" if is_ain else f"conv{int(stage) + 2}.2.0"
        case ["stream", stream, "", layer, ""] if is_ain:
            return f"conv2.{stream}.layers.{layer}"
        case ["stream", stream, "", layer, ""]:
            return "conv2a" if stream == "0" else f"conv2{'abcd'[int(stream)]}.{layer}"
    return _MODULE_NAMES.get(name, name)


def locate_tensor(variant: str, path: VariablePath) -> ForeignTensor:
    *modules, leaf = path[2:]
    if modules[-2:] == ["expand", "norm"]:  # An instance norm: a batch norm has a further level.
        modules[-2:] = ["sum_norm"]
    name = get_torch_name([*(_rename_module(module, variant == "ain") for module in modules), leaf])
    if "gate" in modules and leaf == "kernel":  # Stored as a 1×1 convolution.
        return ForeignTensor(name, lambda tensor: transpose_kernel(tensor.squeeze((2, 3))))
    return ForeignTensor(name)
