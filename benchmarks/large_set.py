"""Total peak memory to prepare, briefly train on and score a large synthetic dataset.

python -m benchmarks.large_set [--dataset gait3d] [--out results/benchmarks/large_set.json]

The data is written to a temporary directory: about 1 GB of GEIs in OU-MVLP's size and layout, or
about 3 GB, with the prepared copy, of pickles in Gait3D's.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

from benchmarks.recording import build_parser, save_metrics
from gait_jax.data import silhouettes
from gait_jax.simulation import body, camera

_IDENTITY_COUNT, _PRESENCE_RATE = 10307, 0.9
_VIEWS = [*range(0, 91, 15), *range(180, 271, 15)]
_GAIT3D_SIZES = {"TRAIN_SET": (3000, 18940), "TEST_SET": (1000, 6369)}  # Identities, sequences.
_CYCLE_LENGTH, _SHARED_PICKLE_COUNT = 24, 200


def write_ou_mvlp(root: Path) -> int:
    """Writes GEIs and returns their count. Each identity blends two of 32 rendered walkers."""
    rng = np.random.default_rng(0)
    phases = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    poses = [
        body.animate_person(body.sample_person(rng), phases, rng, bag=False, coat=False)
        for _ in range(32)
    ]
    pairs, weights = (
        rng.integers(len(poses), size=(_IDENTITY_COUNT, 2)),
        rng.random(_IDENTITY_COUNT),
    )
    gei_count = 0
    for view in _VIEWS:
        geis = [
            np.mean([silhouettes.normalize_silhouette(m) for m in camera.render_masks(p, view)], 0)
            for p in poses
        ]
        for sequence in ("00", "01"):
            directory = root / f"{view:03d}-{sequence}"
            directory.mkdir(parents=True)
            for identity in np.flatnonzero(rng.random(_IDENTITY_COUNT) < _PRESENCE_RATE):
                (first, second), weight = (
                    pairs[identity],
                    np.clip(weights[identity] + rng.normal(0, 0.02), 0, 1),
                )
                blend = (weight * geis[first] + (1 - weight) * geis[second]).astype(np.uint8)
                cv2.imwrite(
                    str(directory / f"{identity + 1:05d}.png"),
                    cv2.resize(blend[:, 10:54], (88, 128)),
                )
                gei_count += 1
    return gei_count


def write_gait3d(root: Path) -> int:
    """Writes sequences of 25 to 500 frames, 130 on average, and returns their count.

    Only a probe must be unique, so the other files are hard links to a few pickles.
    """
    rng, cycles = np.random.default_rng(0), []
    phases = np.linspace(0, 2 * np.pi, _CYCLE_LENGTH, endpoint=False)
    for view in _VIEWS:
        pose = body.animate_person(body.sample_person(rng), phases, rng, bag=False, coat=False)
        cycles.append(
            [silhouettes.normalize_silhouette(m) for m in camera.render_masks(pose, view)]
        )

    def write_sequence(path: Path, length: int) -> Path:
        frames = np.take(cycles[rng.integers(len(cycles))], range(length), axis=0, mode="wrap")
        frames[:, 16:26, 30:34] = 255 * rng.integers(2, size=(1, 10, 4))
        frames = (frames > 127) * np.uint8(255)
        path.write_bytes(pickle.dumps(frames))
        return path

    quantiles = (np.arange(_SHARED_PICKLE_COUNT) + 0.5) / _SHARED_PICKLE_COUNT
    lengths = np.minimum(25 - 107 * np.log(quantiles), 500).astype(int)
    shared_paths = [write_sequence(root.parent / f"{i}.pkl", n) for i, n in enumerate(lengths)]
    partition: dict[str, list[str]] = {"PROBE_SET": []}
    for key, (identity_count, sequence_count) in _GAIT3D_SIZES.items():
        first_identity = len(partition.get("TRAIN_SET", ()))
        partition[key] = [f"{first_identity + index:04d}" for index in range(identity_count)]
        for index in range(sequence_count):
            number, identity = divmod(index, identity_count)
            names = partition[key][identity], f"camid{rng.integers(39)}_videoid0", f"seq{number}"
            (path := root.joinpath(*names, "seq.pkl")).parent.mkdir(parents=True)
            if key == "TEST_SET" and not number:
                partition["PROBE_SET"].append("-".join(names))
                write_sequence(path, lengths[index % len(lengths)])
            else:
                path.hardlink_to(shared_paths[index % len(lengths)])
    (root / "Gait3D.json").write_text(json.dumps(partition))
    return sum(sequence_count for _, sequence_count in _GAIT3D_SIZES.values())


_TINY_GAITSET = "data.size=[16,11] method.widths=[2,2,4] method.pyramid=[4,2,1,1]"
_CASES = {
    "ou_mvlp": (write_ou_mvlp, "stn_casia_b_cpu", "train.steps=200"),
    "gait3d": (
        write_gait3d,
        "gaitset_casia_b",
        f"train.steps=20 train.people=32 train.walks=4 {_TINY_GAITSET}",
    ),
}


def _get_resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(
            member.memory_info().rss for member in [process, *process.children(recursive=True)]
        )
    except psutil.NoSuchProcess:
        return 0


def measure_peak_memory(name: str) -> dict[str, float]:
    write_dataset, config, assignments = _CASES[name]
    with tempfile.TemporaryDirectory() as data_root:
        sequence_count = write_dataset(Path(data_root, name))
        command = [sys.executable, "-m", "gait_jax.main", "--config", config]
        command += ["--workdir", f"{data_root}/run", "--set", f"data.name={name}"]
        command += assignments.split()
        peak_bytes = 0
        process = psutil.Popen(command, env=os.environ | {"GAIT_DATA": data_root})
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _get_resident_bytes(process))
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return {f"{sequence_count} sequences/peak_gib": peak_bytes / 2**30}


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--dataset", choices=_CASES, default="ou_mvlp")
    arguments = parser.parse_args()
    metrics = measure_peak_memory(arguments.dataset)
    print(json.dumps(save_metrics(metrics, ["jax"], arguments.out), indent=1))
