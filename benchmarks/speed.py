"""Times our training steps and embeddings beside PyTorch references, in alternating trials.

python -m benchmarks.speed [--only PATTERN] [--pooled] [--out results/speed.json]

All implementations start from the same weights and inputs, and a case fails unless their losses or
features agree. Seconds are for one embedded batch, or for one step averaged over the method's cycle
of updates. On a GPU, `pytorch` is eager mixed precision, and `compiled` adds torch.compile. CDDM is
compared with NumPy, and is not in the mean.
"""

import os
import re
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from benchmarks import ours, recording
from benchmarks.cases import Case, list_cases
from benchmarks.workers import Implementation, Worker
from benchmarks.workload import Workload

_MIN_TRIALS = 3
_MIN_COMPARED_GIB = 0.25  # Below this, the compiler's fixed cost dominates the memory ratio.
_RATIO_KEYS = {"pytorch": "speedup", "numpy": "speedup", "compiled": "speedup_compiled"}
# On a GPU host, compilation takes most of the time. These shares of its cores do it in parallel.
_CORE_SHARES: dict[Implementation, float] = {"ours": 0.35, "pytorch": 0.1, "compiled": 0.55}


class Timing(NamedTuple):
    """Minimum seconds of one trial and of all trials of a case, and the pause between trials."""

    trial_seconds: float
    case_seconds: float
    pause_seconds: float  # Idle threads spin for a while, on cores that the next trial needs.


_CPU_TIMING, _GPU_TIMING = Timing(0.2, 3.0, 0.05), Timing(0.05, 0.8, 0.0)


class Warmup(NamedTuple):
    worker: Worker
    outputs: Mapping[str, Any]
    seconds: float


def require_agreement(
    actual: Mapping[str, Any], reference: Mapping[str, Any], tolerance: float
) -> None:
    """Requires each reference output to equal ours within a relative `tolerance`."""
    for name, value in reference.items():
        error = np.linalg.norm(actual[name] - value) / max(np.linalg.norm(actual[name]), 0.01)
        if not error <= tolerance:
            raise AssertionError(f"The reference's {name} differs from ours by {error:.2%}.")


def _list_implementations(name: str, on_cpu: bool) -> list[Implementation]:
    if name.startswith("cddm"):
        return ["ours", "numpy"]
    return ["ours", "pytorch"] if on_cpu else ["ours", "pytorch", "compiled"]


def _time_trials(
    name: str, warmups: Mapping[Implementation, Warmup], timing: Timing
) -> dict[Implementation, np.ndarray]:
    """Returns the seconds per repeat in each trial of each implementation."""
    repeat_counts, trials = dict.fromkeys(warmups, 1), {key: [] for key in warmups}
    deadline = time.perf_counter() + timing.case_seconds
    while len(trials["ours"]) < _MIN_TRIALS or time.perf_counter() < deadline:
        for key, warmup in warmups.items():
            time.sleep(timing.pause_seconds)
            while True:
                seconds = warmup.worker.call_method("time_trial", name, repeat_counts[key])
                if seconds * repeat_counts[key] >= timing.trial_seconds:
                    break
                repeat_counts[key] = int(1.25 * timing.trial_seconds / seconds) + 1
            trials[key].append(seconds)
    return {key: np.array(seconds) for key, seconds in trials.items()}


def _measure_case(
    name: str, workload: Workload, warmups: Mapping[Implementation, Warmup], on_cpu: bool
) -> dict[str, float]:
    trials = _time_trials(name, warmups, _CPU_TIMING if on_cpu else _GPU_TIMING)
    step_count = 1 if workload.case.row_count else len(workload.cycle)
    first_run_seconds = np.median(trials["ours"]) * (1 + (step_count > 1) / step_count)
    metrics = {"batch": workload.batch_size}
    metrics["compile_seconds"] = max(warmups["ours"].seconds - first_run_seconds, 0)
    for implementation, seconds in trials.items():
        metrics[f"{implementation}_seconds"] = np.median(seconds) / step_count
        if on_cpu:
            worker = warmups[implementation].worker
            metrics[f"{implementation}_peak_gib"] = worker.call_method("get_peak_gib")
        if key := _RATIO_KEYS.get(implementation):
            ratios = seconds / trials["ours"]
            metrics[key] = np.median(ratios)
            metrics[f"{key}_min"], metrics[f"{key}_max"] = ratios.min(), ratios.max()
    print(name, *(f"{key}={value:.3g}" for key, value in metrics.items()), flush=True)
    for warmup in warmups.values():
        require_agreement(warmups["ours"].outputs, warmup.outputs, 5e-3 if on_cpu else 0.1)
    return metrics


@contextmanager
def _report_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        print(f"{name} failed.\n{traceback.format_exc()}", file=sys.stderr, flush=True)


def _warm_up(worker: Worker, name: str, workload: Workload) -> Warmup:
    return Warmup(worker, *worker.call_method("warm_up", name, workload))


def _measure_on_cpu(selected: Mapping[str, Case]) -> dict[str, dict[str, float]]:
    """Runs one process at a time. Each case has new workers, so that peak memory is its alone."""
    results = {}
    for name, case in selected.items():
        with ExitStack() as stack, _report_failure(name):
            keys, workload = _list_implementations(name, on_cpu=True), Workload.from_case(case)
            workers = {key: stack.enter_context(Worker(key)) for key in keys}
            wait([worker.initialized for worker in workers.values()])
            warmups = {key: _warm_up(worker, name, workload) for key, worker in workers.items()}
            results[name] = _measure_case(name, workload, warmups, on_cpu=True)
    return results


class WorkerPool:
    """Warms up cases on whichever of its workers is idle. A case then stays in that worker."""

    def __init__(self, implementation: Implementation, stack: ExitStack) -> None:
        share = _CORE_SHARES.get(implementation, 0)
        worker_count = max(round(share * len(os.sched_getaffinity(0))), 1)
        self._idle_workers = SimpleQueue[Worker]()
        for _ in range(worker_count):
            self._idle_workers.put(stack.enter_context(Worker(implementation)))
        self._threads = stack.enter_context(ThreadPoolExecutor(worker_count))

    def submit_warmup(self, name: str, workload: Workload) -> Future[Warmup]:
        def run_warmup() -> Warmup:
            worker = self._idle_workers.get()
            try:
                return _warm_up(worker, name, workload)
            finally:
                self._idle_workers.put(worker)

        return self._threads.submit(run_warmup)


def _measure_on_gpu(selected: Mapping[str, Case]) -> dict[str, dict[str, float]]:
    """Compiles all cases in parallel, and then times each one on the otherwise idle host."""
    results, workloads, futures = {}, {}, {}
    # The slowest to compile start first: steps before embeddings, and DG-Net before the others.
    order = sorted(selected, key=lambda name: (name.endswith("embed"), "dgnet" not in name))
    with ExitStack() as stack:
        pools = {key: WorkerPool(key, stack) for key in ("ours", *_RATIO_KEYS)}
        for name in order:
            workloads[name] = Workload.from_case(selected[name])
            futures[name] = {
                key: pools[key].submit_warmup(name, workloads[name])
                for key in _list_implementations(name, on_cpu=False)
            }
        wait([future for by_key in futures.values() for future in by_key.values()])
        for name in selected:
            if "compiled" in futures[name] and (error := futures[name]["compiled"].exception()):
                traceback.print_exception(error)
                del futures[name]["compiled"]  # The comparison with eager mode remains valid.
            with _report_failure(name):
                warmups = {key: future.result() for key, future in futures[name].items()}
                results[name] = _measure_case(name, workloads[name], warmups, on_cpu=False)
    return results


def _summarize_results(results: dict[str, dict[str, float]]) -> dict[str, float]:
    summary = {}
    for peer in ("pytorch", "compiled"):
        key = _RATIO_KEYS[peer]
        if ratios := [metrics[key] for metrics in results.values() if f"{peer}_seconds" in metrics]:
            summary |= {f"{key}/min": min(ratios), f"{key}/geomean": geometric_mean(ratios)}
            summary[f"{key}/cases"] = len(ratios)
    if memory_ratios := [
        metrics["ours_peak_gib"] / metrics["pytorch_peak_gib"]
        for metrics in results.values()
        if metrics.get("pytorch_peak_gib", 0) > _MIN_COMPARED_GIB
    ]:
        summary["memory_ratio/max"] = max(memory_ratios)
    if results:
        summary["compile_seconds/max"] = max(case["compile_seconds"] for case in results.values())
    return summary


def main() -> None:
    parser = recording.build_parser(__doc__)
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="a regular expression, such as 'stn/.*/step'"
    )
    parser.add_argument(
        "--pooled",
        action="store_true",
        help="use the GPU's procedure, with torch.compile, on a CPU",
    )
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The workers share one GPU.
    on_cpu = ours.is_on_cpu()
    all_cases = list_cases(on_cpu)
    selected = {name: case for name, case in all_cases.items() if re.search(options.only, name)}
    if not selected:
        parser.error(f"--only matches none of: {', '.join(all_cases)}")

    results = (_measure_on_cpu if on_cpu and not options.pooled else _measure_on_gpu)(selected)
    summary = _summarize_results(results)
    print(*(f"{name} {value:.3g}" for name, value in summary.items()), sep="\n")
    rows = {f"{name}/{key}": value for name in results for key, value in results[name].items()}
    recording.save_metrics(summary | rows, ["jax", "numpy", "torch"], options.out)
    if failed := [name for name in selected if name not in results]:
        sys.exit(f"These cases failed, and are in no metric: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
