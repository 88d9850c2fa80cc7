"""Seeded tensors and sequences, for which tests/oracles/opengait.json has OpenGait's outputs."""

import math
import zlib

import numpy as np

SEQUENCE_LENGTHS = (1, 2, 7, 16)


def sample_tensor(name, shape, seed):
    """Returns a checkpoint tensor, at a scale that keeps the activations near one."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if name.endswith("num_batches_tracked"):
        return np.array(1000)
    if len(shape) > 1:
        fan_in = shape[1] if name.endswith("fc_bin") else math.prod(shape[1:])
        return rng.normal(0, (1.5 / fan_in) ** 0.5, shape).astype(np.float32)
    low, high = (-0.3, 0.3) if name.endswith(("bias", "mean")) else (0.5, 1.5)
    return (rng.uniform(low, high, shape) * (5 if name == "HPP.p" else 1)).astype(np.float32)


def sample_sequences(seed):
    """Returns 64×64 frames of random gray 4×4 blocks, one sequence for each length."""
    rng = np.random.default_rng(seed)
    blocks = [
        rng.integers(256, size=(length, 16, 16), dtype=np.uint8) for length in SEQUENCE_LENGTHS
    ]
    return [frames.repeat(4, axis=1).repeat(4, axis=2) for frames in blocks]
