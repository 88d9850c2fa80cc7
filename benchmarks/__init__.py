"""Speed and memory measurements. Run each on an idle machine, as `python -m benchmarks.<name>`."""
