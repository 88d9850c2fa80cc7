"""Worker processes, each of which runs one implementation of benchmark cases."""

import importlib
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal

import jax

from benchmarks import ours
from benchmarks.workload import Runner, Workload
from gait_jax.training.heap import configure_allocator

Implementation = Literal["ours", "pytorch", "compiled", "numpy"]
_MAX_ATTEMPTS = 3
_GRAPH_WARMUP_RUNS = 3  # torch.compile records its CUDA graphs in the runs after the first.


def _read_memory_bytes(field: str) -> int:
    """Reads /proc, because the peak of getrusage starts at that of the parent process."""
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class _WorkerState:
    def __init__(self, implementation: Implementation) -> None:
        self.implementation, self.runners = implementation, dict[str, Runner]()
        if implementation == "ours":
            ours.configure_process()
            jax.config.update("jax_enable_compilation_cache", False)
            self.module = ours
        else:
            configure_allocator()
            name = "cddm" if implementation == "numpy" else "running"
            self.module = importlib.import_module(f"benchmarks.references.{name}")
        self.baseline_bytes = _read_memory_bytes("VmRSS")

    def warm_up(self, name: str, workload: Workload) -> tuple[Mapping[str, Any], float]:
        """Returns the outputs to compare, and the seconds elapsed including compilation."""
        options = {"compiled": True} if self.implementation == "compiled" else {}
        self.runners[name] = runner = self.module.build_runner(workload, **options)
        start_time = time.perf_counter()
        outputs = runner.start()
        if len(workload.cycle) > 1 and not workload.case.row_count:
            runner.run(1)  # Compiles the other steps of the cycle.
        seconds = time.perf_counter() - start_time
        if options:
            runner.run(_GRAPH_WARMUP_RUNS)
        return outputs, seconds

    def time_trial(self, name: str, repeat_count: int) -> float:
        """Returns the seconds per repeat. A trial during which the heap grows is run again."""
        for _ in range(_MAX_ATTEMPTS):
            resident_bytes, start_time = _read_memory_bytes("VmRSS"), time.perf_counter()
            self.runners[name].run(repeat_count)
            seconds = (time.perf_counter() - start_time) / repeat_count
            if _read_memory_bytes("VmRSS") < 1.02 * resident_bytes:
                break
        return seconds

    def get_peak_gib(self) -> float:
        """Returns the process's peak resident memory above that after its imports."""
        return (_read_memory_bytes("VmHWM") - self.baseline_bytes) / 2**30


_state: _WorkerState  # Set in a worker process.


def _initialize_state(implementation: Implementation) -> None:
    global _state
    _state = _WorkerState(implementation)


def _call_state(method: str, *arguments: Any) -> Any:
    return getattr(_state, method)(*arguments)


class Worker(ProcessPoolExecutor):
    """One process, which starts its imports immediately."""

    def __init__(self, implementation: Implementation) -> None:
        super().__init__(1, get_context("spawn"))
        self.initialized: Future[None] = self.submit(_initialize_state, implementation)

    def call_method(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `_WorkerState` in the process, and returns its result."""
        self.initialized.result()
        return self.submit(_call_state, method, *arguments).result()
