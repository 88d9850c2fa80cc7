"""The handler of `evaluate`, and the printed form of a result."""

from typing import Any

import gait_jax
from gait_jax.errors import escape_control_characters
from gait_jax.training.heap import configure_allocator


def print_metrics(results: dict[str, Any]) -> None:
    name = escape_control_characters(results["config"])
    print(f"{name} on {results['dataset']}, {results['scored_on']} identities (%)")
    metrics = {
        key: value for key, value in results["metrics"].items() if "_with_identical" not in key
    }
    width = max(map(len, metrics), default=0)
    for key, value in metrics.items():
        interval = results["intervals"].get(key)
        interval_text = f"  (95%: {interval[0]:.1f} to {interval[1]:.1f})" if interval else ""
        print(f"  {key:{width}}  {value:6.2f}{interval_text}")


def evaluate_model(model: str, dataset: str | None, data: str | None, rerank: bool) -> None:
    """Evaluate a model, or a run's latest checkpoint, on its dataset or on another dataset."""
    configure_allocator()
    print_metrics(gait_jax.evaluate(model, dataset, data, rerank))
