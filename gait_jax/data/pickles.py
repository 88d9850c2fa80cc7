"""Reads pickles of built-in types and numeric arrays, without calling the globals they reference.

NumPy's constructors are also unsafe to call: they can build an object array from arbitrary
bytes, which are then dereferenced as pointers. The unpickler uses the substitutes below.
"""

import io
import logging
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from gait_jax.data import frame_order, limits
from gait_jax.errors import UserError

_log = logging.getLogger(__name__)


class _Dtype:
    def __init__(self, code: str, *flags: bool) -> None:
        if not re.fullmatch(r"[buif]\d+", code):
            raise UserError(f"it contains an array of dtype {code!r}, which is not numeric")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Receives the array's data as state up to protocol 4, and as arguments from protocol 5."""

    values: np.ndarray

    def __init__(self, *arguments: Any) -> None:
        if isinstance(arguments[1], _Dtype):
            self._set_values(*arguments)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, pickled_dtype, is_fortran, data = state
        self._set_values(data, pickled_dtype, shape, "F" if is_fortran else "C")

    def _set_values(
        self, data: bytes, pickled_dtype: _Dtype, shape: Any, order: Any, axes: Any = None
    ) -> None:
        flat_values = np.frombuffer(data, pickled_dtype.dtype)
        self.values = flat_values.reshape(shape, order="F" if order == "F" else "C")
        if axes is not None:
            self.values = self.values.transpose(axes)


_SUBSTITUTES = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.numeric._frombuffer": _Array,
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),  # Protocol 2's bytes.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        if path not in _SUBSTITUTES:
            raise UserError(f"it references {module}.{name}, but only NumPy arrays are allowed")
        return lambda *arguments: _SUBSTITUTES[path](*arguments)  # type: ignore[operator]


def load_pickle(file: Path) -> Any:
    try:
        return _Unpickler(io.BytesIO(limits.read_bytes(file))).load()
    except UserError:
        raise
    except Exception as error:  # A damaged pickle can raise any exception type.
        raise UserError(f"the file is damaged ({type(error).__name__})") from None


def _load_arrays(file: Path) -> np.ndarray | list[np.ndarray]:
    match load_pickle(file):
        case _Array(values=np.ndarray() as values):
            return values
        case list(items) if all(
            isinstance(getattr(item, "values", 0), np.ndarray) for item in items
        ):
            return [item.values for item in items]
    raise UserError("it contains no NumPy array of frames")


def load_frames(file: Path) -> np.ndarray | list[np.ndarray]:
    """Returns the array, or the list of arrays, in the pickle `file`, in temporal order."""
    frames = _load_arrays(file)
    if not getattr(frames, "ndim", 1) or (order := frame_order.find_temporal_order(frames)) is None:
        return frames
    _log.warning("Reordered the frames of %s, which were sorted as 1, 10, 11, ..., 2.", file)
    return frames[order] if isinstance(frames, np.ndarray) else [frames[i] for i in order]
