"""Detects frames that were sorted by unpadded file name (1, 10, 11, ..., 2), from their pixels.

Each hypothesis is a numbering of the frames. Its cost is the sum over consecutive frames of the
log distance, in units of the median distance. Smaller distances cost no less than the median,
since a periodic motion would otherwise favor an order that joins equal phases.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

_GRID_SIZE = 32
_MIN_FRAMES, _MAX_FRAMES = 11, 1000
_MAX_FIRST_NUMBER = 99  # Numbers from 100 to 999 are sorted correctly.
_MIN_JUMPS = 3  # One or two jumps also arise from missing frames.
_MIN_GAIN = 2.0  # In ordered sequences of CASIA-B's training identities, the maximum is 1.6.
_MIN_GAP_GAIN, _MAX_GAPS = 0.5, 4
_NUMBER_COUNT = _MAX_FIRST_NUMBER + _MAX_FRAMES + _MAX_GAPS + 1
_LEXICOGRAPHIC_RANKS = np.arange(_NUMBER_COUNT).astype(str).argsort().argsort()


def _sample_pixels(frames: Sequence[np.ndarray] | np.ndarray) -> Float[np.ndarray, "frames pixels"]:
    if not isinstance(frames, np.ndarray):  # A list's frames may differ in size.
        return np.concatenate([_sample_pixels(frame[None]) for frame in frames])
    rows, columns = (np.arange(_GRID_SIZE) * size // _GRID_SIZE for size in frames.shape[1:3])
    samples = frames[:, rows[:, None], columns].reshape(len(frames), _GRID_SIZE**2, -1)[..., 0]
    return np.nan_to_num(samples).clip(-(2**14), 2**14).astype(np.float32)


def _compute_step_costs(pixels: np.ndarray) -> Float[np.ndarray, "frames frames"]:
    norms = np.diag(products := pixels @ pixels.T)
    squared_distances = norms[:, None] + norms - 2 * products
    if (median := np.median(np.diag(squared_distances, 1))) <= 0:
        return np.zeros_like(products)
    return np.log(np.maximum(squared_distances / median, 1)) / 2


def _evaluate_numberings(
    step_costs: np.ndarray, numberings: Int[np.ndarray, "hypotheses frames"]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the stored index of each number, and the cost of that order, per hypothesis."""
    orders = _LEXICOGRAPHIC_RANKS[numberings].argsort(kind="stable").argsort(kind="stable")
    return orders, step_costs[orders[:, :-1], orders[:, 1:]].sum(axis=1)


def _insert_gaps(step_costs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Returns the order after skipping each number that lowers its cost, as for a blank frame."""
    [order], [cost] = _evaluate_numberings(step_costs, numbers[None])
    increments = np.triu(np.ones(step_costs.shape, int))
    for _ in range(_MAX_GAPS):
        numberings = np.concatenate([numbers[None] + increments - shift for shift in (0, 1)])
        numberings = numberings[numberings[:, 0] >= 0]
        orders, costs = _evaluate_numberings(step_costs, numberings)
        if cost - costs[best := costs.argmin()] < _MIN_GAP_GAIN:
            break
        numbers, order, cost = numberings[best], orders[best], costs[best]
    return order


def find_temporal_order(frames: Sequence[np.ndarray] | np.ndarray) -> np.ndarray | None:
    """Returns the indices that sort `frames` by time if they are lexicographic, and else None."""
    if not _MIN_FRAMES <= len(frames) <= _MAX_FRAMES:
        return None
    if not all(frame.ndim in (2, 3) and frame.size for frame in frames):
        return None
    step_costs = _compute_step_costs(_sample_pixels(frames))
    if (stored_cost := np.trace(step_costs, 1)) < _MIN_GAIN:
        return None
    numberings = np.add.outer(np.arange(_MAX_FIRST_NUMBER + 1), np.arange(len(frames)))
    orders, costs = _evaluate_numberings(step_costs, numberings)
    costs[np.count_nonzero(np.diff(orders) != 1, axis=1) < _MIN_JUMPS] = np.inf
    if stored_cost - costs.min() < _MIN_GAIN:
        return None
    return _insert_gaps(step_costs, numberings[costs.argmin()])
