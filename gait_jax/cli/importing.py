"""The handler of `import`."""

from pathlib import Path

import gait_jax
from gait_jax.cli.commands import parse_assignments
from gait_jax.errors import escape_control_characters


def import_model(checkpoint: Path, config: str, out: Path, assignments: list[str]) -> None:
    """Convert a checkpoint of OpenGait or torchreid to a model file."""
    gait_jax.import_checkpoint(checkpoint, config, out, parse_assignments(assignments))
    print(escape_control_characters(f"Model: {out}"))
    print("It has no calibration: `identify` names nobody until you run `gait-jax calibrate`.")
