"""The one pipeline: config -> data -> training -> evaluation -> report."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gait_jax.data.dataset import SplitDataset
from gait_jax.data.loading import load_dataset
from gait_jax.errors import UserError
from gait_jax.experiment import leakage, scoring, training
from gait_jax.model import config as configs
from gait_jax.model.config import Config
from gait_jax.model.files import UNKNOWN_DATASET, open_model, serialize_model
from gait_jax.model.workdir import Origin, Workdir
from gait_jax.training.program_cache import enable_compilation_cache
from gait_jax.training.updates import Variables

_log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


def _resolve_path(directory: PathLike | None) -> str | None:
    return None if directory is None else str(Path(directory).expanduser().resolve())


def _drop_trained_splits(data: SplitDataset, training_digest: str) -> SplitDataset:
    """On the dataset that trained the model, later splits test its training identities."""
    return data.keep_first_split() if data.dataset.digest == training_digest else data


def _load_targets(config: Config, training_digest: str) -> list[SplitDataset]:
    updates = ({"name": name, "partition": None} for name in config.data.targets)
    settings = (config.data.model_copy(update=update) for update in updates)
    return [_drop_trained_splits(load_dataset(target), training_digest) for target in settings]


def _load_teacher(config: Config, origin: Origin, student_workdir: Workdir) -> Variables:
    """Returns the variables of the config's teacher, which is trained first if necessary."""
    if (teacher := config.method.taught_by) is None:
        return {}
    teacher_config, name = config.create_teacher_config(), Path(teacher.name).stem
    workdir = Workdir(teacher.workdir or student_workdir.path / "teacher")
    if teacher.workdir is None and not workdir.path.exists():
        sibling = Workdir(student_workdir.path.resolve().parent / name)
        with contextlib.suppress(UserError):
            sibling.require_compatible(teacher_config)
            workdir = sibling if sibling.read()[1].data_digest == origin.data_digest else workdir
    workdir.require_compatible(teacher_config)
    _log.info("The teacher is in %s.", workdir.path)
    if not (workdir.path / "results.json").exists():
        _run_pipeline(teacher_config, Origin(name, {}, origin.data_folder), workdir)
    model = open_model(workdir.path)
    is_finished = model.progress.step >= teacher_config.train.steps
    if model.origin.data_digest != origin.data_digest or not is_finished:
        raise UserError(f"The teacher in {workdir.path} is unfinished, or trained on other data.")
    return model.variables


def _run_pipeline(config: Config, origin: Origin, workdir: Workdir) -> dict[str, Any]:
    """Checks everything that can be checked before it writes to `workdir`."""
    input_spec = config.create_input_spec()
    devices = training.select_devices(config, input_spec)
    data = load_dataset(config.data, origin.data_folder)
    data = data if input_spec.is_fitted else data.keep_first_split()
    targets = _load_targets(config, data.dataset.digest)
    workdir.require_same_data(data.dataset.digest)
    input_spec.check_dataset(data)
    input_spec.prepare_training(data)
    plan_split = partial(training.plan_training, config, origin, input_spec, data)
    plan = plan_split(data.splits[0], workdir.read_input_state())
    leakage.require_no_leakage(targets, plan.origin, plan.fingerprints)

    with workdir.acquire_lock():
        load_teacher = partial(_load_teacher, config, plan.origin, workdir)
        plan = training.claim_workdir(plan, workdir, [*targets, data], load_teacher)
        model = training.train_model(plan, devices, workdir.path)
        embedded = scoring.embed_splits(model, data, data.splits[:1])
        for split in data.splits[1:]:  # Only the first split's model is stored.
            with tempfile.TemporaryDirectory() as directory:
                other = training.train_model(plan_split(split, None), devices, Path(directory))
            embedded += scoring.embed_splits(other, data, [split])
            model.progress.train_seconds += other.progress.train_seconds
            model.progress.cpu_seconds += other.progress.cpu_seconds
        return scoring.score_model(model, data, embedded, targets, workdir.path)


def run(
    config: PathLike,
    data: PathLike | None = None,
    workdir: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Prepares the data, trains or resumes, evaluates and reports. Returns results.json's contents.

    Args:
        config: A shipped config's name, or a YAML file.
        data: The dataset's directory. The default is `$GAIT_DATA/<dataset>`.
        workdir: The run's directory. The default is `runs/<config>`.
        overrides: Dotted keys and their values, such as `{"train.steps": 100}`.
    """
    enable_compilation_cache()
    settings, name = configs.load_config(os.fspath(config), overrides), Path(config).stem
    directory = Workdir(workdir or Path("runs", name))
    directory.require_compatible(settings)
    recorded_overrides = json.loads(json.dumps(dict(overrides or {}), default=str))
    return _run_pipeline(settings, Origin(name, recorded_overrides, _resolve_path(data)), directory)


def _override_for_evaluation(config: Config, dataset: str | None, rerank: bool) -> dict[str, Any]:
    values = config.model_dump()
    if rerank is not False:  # `configs.validate_config` rejects a value that is not a boolean.
        values["evaluation"]["rerank"] = rerank
    if dataset in (None, config.data.name):
        return values
    dropped_keys = ("holdout", "pairs", "partition", "targets")
    data_values = {key: value for key, value in values["data"].items() if key not in dropped_keys}
    return values | {"data": data_values | {"name": dataset}, "published": {}}


def _evaluate_model(
    source: PathLike, workdir: Workdir | None, dataset: str | None, data: str | None, rerank: bool
) -> dict[str, Any]:
    """Scores the model at `source`. `workdir` is its locked workdir, or None for a model file."""
    model = open_model(source)
    trained_config, origin = model.config, model.origin
    values = _override_for_evaluation(trained_config, dataset, rerank)
    config = configs.validate_config(values, f"evaluate {source}")
    has_same_name = config.data.name == origin.dataset
    test_data = load_dataset(config.data, data or (origin.data_folder if has_same_name else None))
    digest = test_data.dataset.digest
    has_same_content = digest == origin.data_digest
    if has_same_name or has_same_content:
        test_data = test_data.keep_first_split()
    targets = _load_targets(config, origin.data_digest)
    fingerprints = leakage.load_fingerprints(trained_config, origin, source)
    leakage.require_no_leakage([test_data, *targets], origin, fingerprints)
    if not has_same_content and origin.dataset != UNKNOWN_DATASET:
        config = config.model_copy(update={"published": {}})
    name = config.data.name + "-reranked" * config.evaluation.rerank
    if workdir is None:  # Model files of one name may differ, so their contents count too.
        digest = hashlib.sha256(serialize_model(model) + digest.encode()).hexdigest()
        output_directory = Path("runs", f"evaluate_{Path(source).stem}", f"{name}-{digest[:8]}")
    elif config != trained_config or not has_same_content or model.input_spec.is_fitted:
        output_directory = workdir.get_evaluation_directory(name, digest)
    else:
        output_directory = workdir.path
    model = replace(model, config=config)
    model.input_spec.check_dataset(test_data)
    embedded = scoring.embed_splits(model, test_data, test_data.splits)
    return scoring.score_model(model, test_data, embedded, targets, output_directory)


def evaluate(
    workdir: PathLike,
    dataset: str | None = None,
    data: PathLike | None = None,
    rerank: bool = False,
) -> dict[str, Any]:
    """Scores a model, and writes a report. Returns results.json's contents.

    Args:
        workdir: A run's directory, whose newest checkpoint is scored. Scores that differ from the
            run's in data, splits or settings go to its `evaluations/`. Or a .safetensors file or
            a shipped model's name, whose scores go to `runs/evaluate_<name>/`.
    """
    enable_compilation_cache()
    directory, data_directory = Workdir(workdir), _resolve_path(data)
    if not (directory.path / "run.json").is_file():
        return _evaluate_model(workdir, None, dataset, data_directory, rerank)
    with directory.acquire_lock():
        return _evaluate_model(directory.path, directory, dataset, data_directory, rerank)
