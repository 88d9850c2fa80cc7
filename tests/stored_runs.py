"""Workdirs with chosen scores, written without training."""

from dataclasses import asdict

import numpy as np

from gait_jax.evaluation.bootstrap import IdentityScores
from gait_jax.model.config import load_config
from gait_jax.model.workdir import Origin
from gait_jax.storage import write_json


def write_run(directory, overrides, scores=(50, 50), name="demo", digest="d0", **details):
    """Writes a run of `demo` whose rank1/nm is the mean of the per-identity `scores`."""
    config, mean = load_config("demo", overrides), float(np.mean(scores))
    by_identity = IdentityScores(
        list(map(str, range(len(scores)))), list(scores), [1] * len(scores)
    )
    origin = asdict(Origin(name, overrides, None, digest))
    write_json(directory / "run.json", {"config": config.model_dump(mode="json"), "origin": origin})
    results = {"config": name, "dataset": "walkers", "overrides": overrides, "seed": config.seed}
    results |= {"metrics": {"rank1/nm": mean, "eer": 1.0}, "intervals": {"rank1/nm": [40, 60]}}
    results |= {"scored_on": "test", "scored_people": len(scores), "steps": config.train.steps}
    write_json(directory / "results.json", results | {"train_seconds": 60})
    defaults = {"views": ["0", "90"], "tables": {"nm": [[100, mean], [mean, 100]]}, "published": {}}
    defaults |= {"curves": {}, "identity_scores": {"rank1/nm": by_identity._asdict()}}
    write_json(directory / "details.json", defaults | details)
    return directory
