"""Data parallelism: the only module that maps work over devices."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike, PyTree

from gait_jax.data.sampling import BatchSettings, derive_step_keys
from gait_jax.errors import UserError
from gait_jax.nn.compiler import add_xla_flag, assume_forward_only, get_compiler_options, use_dtype
from gait_jax.nn.layers import DEVICE_AXIS
from gait_jax.training import hosts
from gait_jax.training.blocks import apply_in_blocks, get_block_limits, select_block_size
from gait_jax.training.updates import Metrics, State, Update, compose

_log = logging.getLogger(__name__)
_NVIDIA_DRIVERS = ("/dev/nvidiactl", "/usr/lib/wsl/lib/nvidia-smi")  # On Linux, and under WSL.


@functools.cache
def _report_idle_gpu() -> None:
    cpu_forced = os.getenv("JAX_PLATFORMS") or os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = any(map(os.path.exists, _NVIDIA_DRIVERS))
    if jax.default_backend() == "cpu" and has_driver and not cpu_forced:
        _log.warning(
            "This machine has an NVIDIA GPU that JAX cannot use, so JAX runs on the CPU. Check "
            'that nvidia-smi lists it, and install JAX\'s CUDA build: pip install "jax[cuda]"'
        )


def _format_alternatives(values: Iterable[int]) -> str:
    return " or ".join(map(str, values))


def _find_nearest(value: int, valid: Sequence[int]) -> list[int]:
    """Returns the largest of `valid` below `value` and the smallest above it, where they exist."""
    return [n for n in valid if n < value][-1:] + [n for n in valid if n > value][:1]


def _require_valid_device_count(
    count: int, available: Sequence[int], batch: BatchSettings | None, option: str
) -> None:
    valid = [n for n in available if batch is None or batch.batch_size % n == 0]
    if count in valid:
        return
    hints = [option + _format_alternatives(_find_nearest(count, valid))] if valid else []
    if count > available[-1]:
        subject = "this machine has" if jax.process_count() == 1 else "the hosts have"
        reason = f"{count} devices were requested, but {subject} {available[-1]}"
        if jax.default_backend() == "cpu":
            hints.append(f"simulate more with JAX_NUM_CPU_DEVICES={-(-count // available[0])}")
    elif count not in available:
        reason = f"{count} devices cannot be split evenly across {jax.process_count()} hosts"
    else:
        assert batch is not None
        reason = f"The batch size {batch.batch_size} is not divisible by {count} devices"
        per_identity, candidates = batch.examples_per_identity, range(2, batch.people + count + 1)
        nearest = _find_nearest(
            batch.people, [n for n in candidates if n * per_identity % count == 0]
        )
        sizes = _format_alternatives(n * per_identity for n in nearest)
        hints.append(f"train.people={_format_alternatives(nearest)} (a batch of {sizes})")
    raise UserError(f"{reason}. Use {', or '.join(hints or [option + str(available[0])])}.")


class Devices:
    """A group of `count` devices, or of all devices. Each host contributes the same number.

    Attributes:
        all: The devices of all hosts, over which a training step is mapped.
        local: The devices of this host.
    """

    def __init__(
        self,
        count: int | None = None,
        deterministic: bool = False,
        batch: BatchSettings | None = None,
        option: str = "train.devices=",
        dtype: str = "auto",
    ) -> None:
        """`count` must divide the size of `batch`. `option` names `count` in error messages."""
        if deterministic:  # A multi-host pmap without jit takes no compiler options.
            add_xla_flag("--xla_gpu_deterministic_ops=true")
        self._compiler_options = get_compiler_options() | (
            {"xla_gpu_deterministic_ops": True} if deterministic else {}
        )
        self._dtype = dtype
        _report_idle_gpu()
        by_host = [jax.local_devices(host) for host in range(jax.process_count())]
        available_counts = [len(by_host) * n for n in range(1, min(map(len, by_host)) + 1)]
        count = count or available_counts[-1]
        _require_valid_device_count(count, available_counts, batch, option)
        self.all = [device for devices in by_host for device in devices[: count // len(by_host)]]
        self.local = [device for device in self.all if device in jax.local_devices()]
        self._step_cache: dict[Any, Callable[..., tuple[State, Metrics]]] = {}

    @classmethod
    def create_for_run(cls, train: Any) -> "Devices":
        batch = train if train.steps else None
        return cls(train.devices, train.deterministic, batch, dtype=train.dtype).connect_hosts()

    def connect_hosts(self) -> "Devices":
        """Initializes cross-host communication. All hosts must call it.

        Initialization times out after 30 s on CPUs, and hosts may reach their first step minutes
        apart, since only the primary host writes the compilation cache.
        """
        if jax.process_count() > 1:
            hosts.wait_for_hosts()
            all_reduce = jax.pmap(
                lambda x: jax.lax.psum(x, DEVICE_AXIS), DEVICE_AXIS, devices=self.all
            )
            all_reduce(self.create_step_array(0)).block_until_ready()
        return self

    def __len__(self) -> int:
        return len(self.all)

    def __str__(self) -> str:
        return f"{len(self)} × {self.all[0].device_kind}"

    def create_step_array(self, step: int) -> np.ndarray:
        """Returns `step` once per local device, as the compiled step's last argument."""
        return np.full(len(self.local), step, np.int32)

    def _place_shards(self, shards: np.ndarray) -> Array:
        mesh = Mesh(np.array(self.local), (DEVICE_AXIS,))
        sharding = NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))
        return jax.make_array_from_callback(shards.shape, sharding, shards.__getitem__)

    def replicate(self, tree: PyTree) -> PyTree:
        """Copies `tree` to each local device, along a new leading axis."""
        count = len(self.local)
        return jax.tree.map(
            lambda x: self._place_shards(np.broadcast_to(x, (count, *np.shape(x)))), tree
        )

    def select_host_rows(self, batch: PyTree) -> PyTree:
        """Returns the rows of the global `batch` that belong to the local devices."""
        start = self.all.index(self.local[0])
        end, count = start + len(self.local), len(self)
        return jax.tree.map(lambda x: x[start * len(x) // count : end * len(x) // count], batch)

    def shard(self, host_rows: PyTree) -> PyTree:
        """Divides `host_rows` among the local devices, along a new leading axis."""
        return jax.tree.map(
            lambda x: self._place_shards(np.stack(np.split(x, len(self.local)))), host_rows
        )

    def _map_over_devices(
        self, function: Callable[..., Any], devices: Sequence[Any], donated: tuple[int, ...] = ()
    ) -> Callable[..., Any]:
        mapped = jax.pmap(function, DEVICE_AXIS, devices=devices, donate_argnums=donated)
        if len({device.process_index for device in devices}) > 1:
            return mapped
        # pmap takes no compiler options, but multi-host inputs require pmap without jit.
        return jax.jit(mapped, donate_argnums=donated, compiler_options=self._compiler_options)

    def compile_step(
        self, updates: Sequence[Update], draw_batch: Callable[[Any, Array, Array], Any]
    ) -> Callable[[State, Any, ArrayLike, ArrayLike], tuple[State, Metrics]]:
        """Returns a function from replicated (state, data, seed, step) to (state, metrics).

        `draw_batch(data, key, step)` returns one device's shard of the batch. The input state is
        donated.
        """
        run_updates, cache_key = compose(updates), (tuple(updates), draw_batch)

        @use_dtype(self._dtype)
        def train_step(state: State, data: Any, seed: Array, step: Array) -> tuple[State, Metrics]:
            batch_key, key = derive_step_keys(seed, step)
            return run_updates(state, draw_batch(data, batch_key, step), key)

        if cache_key not in self._step_cache:
            self._step_cache[cache_key] = self._map_over_devices(train_step, self.all, donated=(0,))
        return self._step_cache[cache_key]

    def map_rows(
        self, function: Callable[..., Array], variables: PyTree, rows_per_device: int | None = None
    ) -> Callable[..., np.ndarray]:
        """Maps `function(variables, *arrays)` over any number of rows, on the local devices."""
        function, device_count = assume_forward_only()(function), len(self.local)
        # XLA uses a CPU's cores better with two concurrent small blocks than with one large one.
        on_one_cpu = device_count == 1 and jax.default_backend() == "cpu"
        if on_one_cpu:
            compiled = jax.jit(function, compiler_options=self._compiler_options)
            apply = functools.partial(compiled, jax.device_put(variables, self.local[0]))
        else:
            mapped = self._map_over_devices(function, self.local)
            apply = functools.partial(
                _apply_sharded, mapped, self.replicate(variables), device_count
            )
        # On accelerators, the second thread transfers one block while the other is computed.
        is_concurrent = on_one_cpu or jax.default_backend() != "cpu"
        pool = ThreadPoolExecutor(2 if is_concurrent else 1)
        limits = get_block_limits(self.local[0], rows_per_device, on_one_cpu)

        def apply_to_rows(*arrays: PyTree) -> np.ndarray:
            block_size = device_count * select_block_size(arrays, limits)
            return apply_in_blocks(apply, arrays, block_size, pool)

        return apply_to_rows


def _apply_sharded(
    mapped: Callable[..., Array], variables: PyTree, device_count: int, *arrays: PyTree
) -> np.ndarray:
    shards = jax.tree.map(lambda array: array.reshape(device_count, -1, *array.shape[1:]), arrays)
    return np.concatenate(np.asarray(mapped(variables, *shards)))


def unreplicate(tree: PyTree) -> PyTree:
    """Returns the first replica of each array in `tree`, in host memory."""
    shards = jax.tree.map(lambda x: x if len(x) == 1 else x.addressable_data(0), tree)
    # On a CPU, device_get returns a view of a buffer that the next step may receive by donation.
    return jax.tree.map(lambda x: np.array(x)[0], jax.device_get(shards))
