"""Random checkpoints with the tensor names and shapes of torchreid and reid-strong-baseline.

oracles/reid_checkpoints.npz holds those names and shapes, and the features that each toolkit's own
class computed for `create_images()` with the weights of `create_tensors`.
"""

import json
import math
from pathlib import Path

import numpy as np

ORACLE_FILE = Path(__file__).parent / "oracles" / "reid_checkpoints.npz"
SIZE = (64, 32)


def create_images():
    coarse = np.random.default_rng(1).integers(256, size=(2, 8, 4, 3), dtype=np.uint8)
    return coarse.repeat(8, axis=1).repeat(8, axis=2)


def create_tensors(shapes):
    rng, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        noise = np.asarray(rng.standard_normal(shape, np.float32))
        if len(shape) > 1:
            tensors[name] = noise / math.sqrt(math.prod(shape[1:]))
        else:
            tensors[name] = np.asarray(0.1 * noise + name.endswith(("weight", "running_var")))
    return tensors


def read_oracle(model_name):
    """Returns a state dict, and the toolkit's features."""
    with np.load(ORACLE_FILE) as oracle:
        shapes = json.loads(oracle[f"{model_name}/shapes"].tobytes())
        return create_tensors(shapes), oracle[f"{model_name}/features"]
