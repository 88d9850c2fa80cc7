"""False alarms and detection rates of the check for lexicographic frame order, on CASIA-B.

python -m benchmarks.frame_order [--out results/benchmarks/frame_order.json]

It reads OpenGait's pickles in $GAIT_DATA/casia_b. False alarms are counted on all of them. The
rates are percentages of the test identities' sequences that a numbering permutes.
"""

import time
from collections import defaultdict

import numpy as np

from benchmarks.recording import run_benchmark
from gait_jax.data.frame_order import find_temporal_order
from gait_jax.data.pickles import load_pickle
from gait_jax.data.settings import resolve_data_root

_NUMBERINGS = [(0, 0), (1, 0), (5, 0), (10, 0), (30, 0), (1, 1)]  # First number, missing frames.
_FIRST_TEST_IDENTITY, _PERMUTED_STRIDE = "075", 5


def measure_detection() -> dict[str, float]:
    paths = sorted((resolve_data_root() / "casia_b").rglob("*.pkl"))
    rng, outcomes, false_alarms, seconds = np.random.default_rng(0), defaultdict(list), 0, 0.0
    for index, path in enumerate(paths):
        frames, start_time = load_pickle(path).values, time.process_time()
        false_alarms += find_temporal_order(frames) is not None
        seconds += time.process_time() - start_time
        if path.parts[-4] < _FIRST_TEST_IDENTITY or index % _PERMUTED_STRIDE:
            continue
        for first_number, missing_count in _NUMBERINGS:
            times = np.sort(rng.permutation(len(frames))[missing_count:])
            times = times[(first_number + times).astype(str).argsort()]
            if (np.diff(times) < 0).any():
                order = find_temporal_order(frames[times])
                is_restored = order is not None and (np.diff(times[order]) > 0).all()
                name = f"from {first_number}" + f", {missing_count} missing" * bool(missing_count)
                outcomes[f"{name}/detected"].append(order is not None)
                outcomes[f"{name}/restored"].append(is_restored)
    return {
        f"{len(paths)} ordered sequences/false_alarms": false_alarms,
        f"{len(paths)} ordered sequences/cpu_ms_each": 1000 * seconds / len(paths),
        **{key: 100 * float(np.mean(values)) for key, values in outcomes.items()},
    }


if __name__ == "__main__":
    run_benchmark(measure_detection, __doc__, ["numpy"])
