"""Reads checkpoints from before PyTorch 1.6, such as those of torchreid's model zoo.

`torch.load` refuses them under `weights_only=True`. The file is a series of pickles, then each
storage's element count and bytes. The unpickler calls none of the globals that the file names.
"""

import collections
import io
import math
import pickle
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

HEADER = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # PyTorch's magic number.
_DTYPES = {
    "torch.HalfStorage": np.float16,
    "torch.BFloat16Storage": jnp.bfloat16,
    "torch.FloatStorage": np.float32,
    "torch.DoubleStorage": np.float64,
    "torch.IntStorage": np.int32,
    "torch.LongStorage": np.int64,
    "torch.ByteStorage": np.uint8,
    "torch.BoolStorage": np.bool_,
}


class StoredTensor(NamedTuple):
    """A view of the storage `key`. `offset` and `strides` count elements."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def to_array(self, storages: dict[str, np.ndarray]) -> np.ndarray:
        storage = storages[self.key]
        if math.prod(self.shape) > storage.size:
            raise ValueError(f"a tensor of shape {self.shape} exceeds its storage")
        offset, *strides = (storage.itemsize * count for count in (self.offset, *self.strides))
        return np.ndarray(self.shape, storage.dtype, storage, offset, strides)  # Checks bounds.


class _UnusedValue:
    """Replaces a NumPy scalar and its parts, such as the rank-1 that torchreid records."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


_SUBSTITUTES: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": _UnusedValue,  # A learning rate scheduler's milestones.
    "torch._utils._rebuild_tensor_v2": lambda *arguments: StoredTensor(*arguments[:4]),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "numpy.core.multiarray.scalar": _UnusedValue,
    "numpy._core.multiarray.scalar": _UnusedValue,
    "numpy.dtype": _UnusedValue,
    "_codecs.encode": _UnusedValue,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, dtypes: dict[str, Any]) -> None:
        super().__init__(file, encoding="latin1")  # For the byte strings of Python 2.
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (path := f"{module}.{name}") in _DTYPES:
            return path
        if path not in _SUBSTITUTES:
            raise pickle.UnpicklingError(f"it references {path}")
        return lambda *arguments: _SUBSTITUTES[path](*arguments)

    def persistent_load(self, reference: tuple[Any, ...]) -> str:
        _, storage_type, key, _device, _size, parent_view = reference
        if parent_view is not None:
            raise ValueError("storage views, from before PyTorch 0.4.1, are not supported")
        self._dtypes[key] = _DTYPES[storage_type]
        return key


def parse_checkpoint(content: bytes) -> tuple[Any, dict[str, np.ndarray]]:
    """Returns the saved object, in which each tensor is a `StoredTensor`, and the storages."""
    file, dtypes, storages = io.BytesIO(content), dict[str, Any](), {}
    file.seek(len(HEADER))
    _version, _system, saved_object, keys = (_Unpickler(file, dtypes).load() for _ in range(4))
    for key in keys:
        count = int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(content, dtypes[key], count, file.tell())
        file.seek(storages[key].nbytes, io.SEEK_CUR)
    return saved_object, storages
