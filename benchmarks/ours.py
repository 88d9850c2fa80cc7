"""The JAX implementation of each benchmark case, which needs no PyTorch. To profile one:

run = compile_case("stn/cpu/step")
with jax.profiler.trace("trace"):
    run(10)
"""

from collections.abc import Callable
from typing import Any

import jax
from flax.traverse_util import unflatten_dict

from benchmarks.cases import list_cases
from benchmarks.workload import Runner, Workload, uses_frames
from gait_jax.data.loaders import FullBatchLoader
from gait_jax.experiment.scaling import workload as step_workload
from gait_jax.methods.learner import LearnerSettings
from gait_jax.training.devices import Devices, unreplicate
from gait_jax.training.heap import configure_allocator
from gait_jax.training.program_cache import enable_compilation_cache
from gait_jax.training.updates import create_initial_state


def configure_process() -> None:
    """Configures the allocator and the compilation cache as `gait-jax run` does."""
    configure_allocator()
    enable_compilation_cache()


def is_on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _select_devices() -> Devices:
    """Returns all CPU devices or one GPU, to match the reference implementation."""
    return Devices(None if is_on_cpu() else 1)


class Training(step_workload.Workload):
    """Runs a workload's training steps on one device-resident batch."""

    def __init__(self, workload: Workload) -> None:
        config = workload.case.config
        is_solver = isinstance(config.method, LearnerSettings)
        if is_solver:
            learner, batch = config.build(0, []), workload.create_pairs()
            devices, updates, draw_batch = Devices(1), learner.updates, FullBatchLoader.draw_batch
            variables = learner.fit(batch)
        else:
            devices, updates, draw_batch = (
                _select_devices(),
                step_workload.build_without_data(config).updates,
                step_workload.shard_batch,
            )
            variables, batch = unflatten_dict(workload.create_weights()), workload.create_batch()
        state = jax.jit(lambda variables: create_initial_state(variables, updates))(variables)
        self._initial_state = state if is_solver else None  # A converged solver does less work.
        super().__init__(updates, state, batch, devices, workload.cycle, draw_batch)

    def start(self) -> dict[str, Any]:
        return unreplicate(self.run_step(0))

    def run(self, cycle_count: int) -> None:
        if self._initial_state is None:
            super().run(cycle_count)
            return
        for _ in range(cycle_count):
            self.state = self.devices.replicate(self._initial_state)
            super().run(1)


def _build_embedding_runner(workload: Workload) -> Runner:
    config, pixels, devices = workload.case.config, workload.create_pixels(), _select_devices()
    embedding = next(
        e
        for e in step_workload.build_without_data(config).embeddings.values()
        if not e.embed_at_view
    )
    input_spec = config.create_input_spec()
    arrays = next(input_spec.encode(pixels)).arrays if uses_frames(config) else pixels
    embed = devices.map_rows(
        lambda variables, arrays: embedding.embed(variables, input_spec.preprocess(arrays)),
        unflatten_dict(workload.create_weights()),
        len(pixels) // len(devices),
    )
    return Runner(
        lambda: {"features": embed(arrays)}, lambda count: [embed(arrays) for _ in range(count)]
    )


def build_runner(workload: Workload) -> Runner:
    if workload.case.row_count:
        return _build_embedding_runner(workload)
    training = Training(workload)
    return Runner(training.start, training.run)


def compile_case(case: str) -> Callable[[int], object]:
    """Compiles `case`, and returns a function that runs it a given number of times."""
    configure_process()
    run = build_runner(Workload.from_case(list_cases(is_on_cpu())[case])).run
    run(1)
    return run
