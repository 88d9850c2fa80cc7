"""Full disks, corrupt files, signals and untrusted workdirs. Most tests train a minimal model."""

import contextlib
import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
import safetensors.numpy

import gait_jax
from gait_jax.data.loaders import FullBatchLoader
from gait_jax.errors import Interrupted, TrainingError, UserError
from gait_jax.main import main
from gait_jax.model.files import deserialize_model, open_model, serialize_model
from gait_jax.storage import write_file
from gait_jax.training import loop
from gait_jax.training.checkpoints import Checkpoints
from gait_jax.training.devices import Devices
from gait_jax.training.settings import LoopSettings
from gait_jax.training.updates import Outcome, Update
from tests.samples import TINY

RELEASED = Path(__file__).parent / "released/0.1.0/capsules"
INITIAL_PARAMS = np.random.default_rng(0).random(20_000, np.float32)  # Incompressible.
DEVICES = Devices(1)


def compute_noisy_loss(variables, batch, key):
    return Outcome(((variables["toy"]["params"] - batch * jax.random.normal(key)) ** 2).mean())


UPDATES = (Update("train", ("toy",), compute_noisy_loss, optax.adam(0.01)),)


class CallbackLoader(FullBatchLoader):
    """Calls `callbacks[step]` just before that step."""

    def __init__(self, callbacks):
        super().__init__(np.float32(1))
        self.callbacks = callbacks

    def iterate_inputs(self, seed, steps, devices):
        for step, data in zip(steps, super().iterate_inputs(seed, steps, devices), strict=True):
            self.callbacks.get(step, lambda: None)()
            yield data


def run_training(workdir, steps=6, callbacks=None, checkpoint_every=2):
    schedule = LoopSettings(steps=steps, checkpoint_every=checkpoint_every, log_every=2)
    variables = {"toy": {"params": INITIAL_PARAMS}}
    return loop.run_training_loop(
        lambda key: variables,
        UPDATES,
        CallbackLoader(callbacks or {}),
        schedule,
        0,
        DEVICES,
        workdir,
    )


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("uninterrupted")
    return workdir, *run_training(workdir)


def assert_resumes(workdir, uninterrupted_run, step):
    variables, progress = run_training(workdir, checkpoint_every=6)
    chex.assert_trees_all_equal(variables, uninterrupted_run[1])
    assert (progress.resumed_from, progress.curves) == ([step], uninterrupted_run[2].curves)


def list_checkpoints(workdir):
    return {path.name for path in (workdir / "checkpoints").iterdir()}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_current_step(signal_number, uninterrupted_run, tmp_path):
    before = signal.getsignal(signal_number)
    with pytest.raises(Interrupted, match="saved at step 3") as interruption:
        run_training(
            tmp_path, callbacks={3: lambda: signal.raise_signal(signal_number)}, checkpoint_every=6
        )
    assert (interruption.value.signal, signal.getsignal(signal_number)) == (signal_number, before)
    assert_resumes(tmp_path, uninterrupted_run, 3)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_outside_training_exits_with_one_line(signal_number, monkeypatch, capsys):
    monkeypatch.setattr(
        "gait_jax.catalog.list_config_names", lambda: signal.raise_signal(signal_number)
    )
    assert main(["configs"]) == 128 + signal_number
    assert capsys.readouterr().err == "gait-jax: Stopped.\n"


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Makes writes beyond `max_bytes` fail in the kernel, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("max_bytes", "message"), [(30_000, "Could not save step 6"), (0, "write the log")]
)
def test_full_disk_preserves_checkpoints(max_bytes, message, uninterrupted_run, tmp_path, capsys):
    run_training(tmp_path, steps=4)
    with pytest.raises(UserError, match=message), limit_file_size(max_bytes):
        run_training(tmp_path)
    assert set(filter(str.isdecimal, list_checkpoints(tmp_path))) == {"2", "4"}
    assert_resumes(tmp_path, uninterrupted_run, 4)
    assert list_checkpoints(tmp_path) == {"4", "6"}


def test_full_disk_preserves_existing_file(tmp_path):
    write_file(tmp_path / "results.json", "old")
    with pytest.raises(OSError, match=r"/results\.json"), limit_file_size(2):
        write_file(tmp_path / "results.json", "newer")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def find_largest_file(directory):
    return max((f for f in directory.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)


def flip_bit(directory):
    data = bytearray((file := find_largest_file(directory / "variables")).read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def corrupt_progress(directory):
    file = directory / "progress/metadata"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"step": 5}))


CORRUPTIONS = {
    "flipped": flip_bit,
    "truncated": lambda directory: os.truncate(find_largest_file(directory / "variables"), 100),
    "no variables": lambda directory: shutil.rmtree(directory / "variables"),
    "progress": corrupt_progress,
    "emptied": lambda directory: [f.write_text("") for f in directory.rglob("*") if f.is_file()],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_checkpoint_falls_back_to_previous(corruption, uninterrupted_run, tmp_path, caplog):
    shutil.copytree(uninterrupted_run[0], tmp_path, dirs_exist_ok=True)
    CORRUPTIONS[corruption](tmp_path / "checkpoints/6")
    assert Checkpoints(tmp_path / "checkpoints").restore_variables()[1].step == 4
    assert "6 cannot be read" in caplog.text
    assert_resumes(tmp_path, uninterrupted_run, 4)
    assert list_checkpoints(tmp_path) == {"4", "6", "6.damaged"}


def test_restore_changes_nothing_if_all_checkpoints_are_corrupt(uninterrupted_run, tmp_path):
    shutil.copytree(uninterrupted_run[0], tmp_path, dirs_exist_ok=True)
    for step in "46":
        flip_bit(tmp_path / "checkpoints" / step)
    with pytest.raises(UserError, match=r"6 cannot be read .*4 cannot be read"):
        run_training(tmp_path)
    assert list_checkpoints(tmp_path) == {"4", "6"}


def test_collapsed_features_raise_and_keep_checkpoint(tmp_path):
    # With rate × decay = 1, the first step zeroes every kernel.
    optimizer = {"kind": "sgd", "rate": 1e-20, "weight_decay": 1e20, "betas": [0, 0]}
    changes = {
        "method.optimizer": optimizer | {"schedule": "constant"},
        "train.checkpoint_every": 1,
    }
    with pytest.raises(TrainingError, match="collapsed to a point at step 2"):
        gait_jax.run("demo", None, tmp_path, TINY | changes)
    assert list_checkpoints(tmp_path) == {"1"}


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_untrusted_workdir_or_model_executes_no_code(tmp_path, monkeypatch):
    """Each file in turn contains a pickle, and then names an injected module as its handler."""
    workdir, marker = shutil.copytree(RELEASED, tmp_path / "run"), tmp_path / "ran"
    (tmp_path / "injected.py").write_text(f"open({str(marker)!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    (model := tmp_path / "model.safetensors").write_bytes(serialize_model(open_model(workdir)))
    (workdir / "span.safetensors").write_bytes(pickle.dumps(Payload(marker)))
    with pytest.raises(UserError, match=r"span\.safetensors cannot be read"):
        open_model(workdir)
    (workdir / "span.safetensors").unlink()

    rejected_files = set()
    patterns = ("*.json", "_CHECKPOINT_METADATA", "variables/_METADATA", "progress/metadata")
    for file in [model, *(file for pattern in patterns for file in workdir.rglob(pattern))]:
        original = renamed = file.read_bytes()
        for name in (b"orbax.checkpoint._src.handlers", b"np.ndarray", b"capsules"):
            renamed = renamed.replace(name, b"injected".ljust(len(name), b"."))
        for content in (pickle.dumps(Payload(marker)), renamed, b"[]", b'{"format": 1}'):
            file.write_bytes(content)
            try:
                open_model(model if file == model else workdir)
            except UserError:
                rejected_files.add(file.name)
        file.write_bytes(original)
    assert rejected_files >= {model.name, "run.json", "details.json", "_METADATA", "metadata"}

    (workdir / "config.yaml").write_text("seed: !!python/module:injected")
    assert main(["--config", str(workdir / "config.yaml")]) == 2
    assert not marker.exists()


def test_deserialize_model_validates_record(tmp_path):
    arrays = safetensors.numpy.load(serialize_model(open_model(RELEASED)))
    record = json.loads(arrays["record"].tobytes())
    record["origin"]["people"] = 7
    arrays["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with pytest.raises(UserError, match="is damaged"):
        deserialize_model(safetensors.numpy.save(arrays), tmp_path)


def test_write_file_does_not_follow_symlinks(tmp_path):
    (link_target := tmp_path / "original").write_text("original")
    for name in ("results.json", ".results.json.partial"):
        (tmp_path / name).symlink_to(link_target)
    write_file(tmp_path / "results.json", "replacement")
    assert (link_target.read_text(), (tmp_path / "results.json").read_text()) == (
        "original",
        "replacement",
    )


def test_unwritable_compilation_cache_warns_once(tmp_path):
    (tmp_path / "file").touch()  # Even root cannot create a directory under a file.
    program = (
        "import jax; from gait_jax.training import program_cache;"
        "program_cache.enable_compilation_cache();"
        "print(jax.jit(lambda x: x + 1)(1), jax.jit(lambda x: x * 3)(1))"
    )
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "file")}
    process = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert process.stdout == "2 3\n"
    assert len(process.stderr.splitlines()) == 1, process.stderr
    assert "JAX_COMPILATION_CACHE_DIR" in process.stderr


@pytest.mark.parametrize("command", ["--help", "configs"])
def test_light_commands_import_no_heavy_modules(command):
    program = [sys.executable, "-X", "importtime", "-m", "gait_jax.main", command]
    lines = subprocess.run(program, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "gait_jax.cli.parser" in imported
    assert not imported & {"jax", "numpy", "pydantic", "matplotlib", "PIL", "cv2"}
