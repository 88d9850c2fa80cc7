"""Tracing options and compiler options for XLA."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any

import jax

_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",  # It removes optimization barriers.
    "xla_backend_optimization_level": 1,  # Higher levels compile slower and run no faster.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
_PLATFORM = contextvars.ContextVar("platform", default="")
_FORWARD_ONLY = contextvars.ContextVar("forward_only", default=False)
_DTYPE = contextvars.ContextVar("dtype", default="auto")
is_forward_only, get_dtype_name = _FORWARD_ONLY.get, _DTYPE.get


@contextlib.contextmanager
def _set_context_variable[Tree](
    variable: contextvars.ContextVar[Tree], value: Tree
) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def use_portable_ops() -> Any:
    """Returns a context that traces XLA's float32 convolutions, valid for any device and batch."""
    return _set_context_variable(_PLATFORM, "any")


def assume_forward_only() -> Any:
    """Returns a context in which tracing may select algorithms that have slow gradients."""
    return _set_context_variable(_FORWARD_ONLY, True)


def use_dtype(name: str) -> Any:
    """Returns a context that traces activations in the dtype `name`, which may be "auto"."""
    return _set_context_variable(_DTYPE, name)


def get_platform() -> str:
    return _PLATFORM.get() or jax.default_backend()


def add_xla_flag(flag: str) -> None:
    """Appends `flag` to XLA_FLAGS, which XLA reads once, when JAX initializes its backends."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {flag}"


def get_compiler_options() -> dict[str, Any]:
    """Returns the `compiler_options` of `jax.jit` for the default backend."""
    return _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
