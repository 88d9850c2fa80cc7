"""Trains a method on one split, from random, fitted or inherited variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

from gait_jax.data.dataset import Split, SplitDataset
from gait_jax.data.inputs import InputSpec, InputState
from gait_jax.data.loaders import FullBatchLoader, Loader
from gait_jax.errors import UserError
from gait_jax.experiment import leakage, scoring
from gait_jax.methods.method import Method
from gait_jax.model.config import Config
from gait_jax.model.files import is_classifier, open_model
from gait_jax.model.trained import Model
from gait_jax.model.workdir import Origin, Workdir
from gait_jax.training import loop
from gait_jax.training.devices import Devices
from gait_jax.training.progress import Progress
from gait_jax.training.updates import Variables


@dataclass(frozen=True)
class TrainingPlan:
    """A method, sized for one split, and its data.

    Attributes:
        fingerprints: Those of the training records.
        fitting: The time spent outside the training loop.
        data: The dataset, with this split only.
        inherited: The variables that do not start at random.
    """

    config: Config
    origin: Origin
    method: Method
    input_spec: InputSpec
    loader: Loader | None
    fingerprints: set[str]
    fitting: Progress
    data: SplitDataset
    inherited: Variables = field(default_factory=dict)


def select_devices(config: Config, input_spec: InputSpec) -> Devices:
    if not input_spec.is_fitted:
        return Devices.create_for_run(config.train)
    if jax.distributed.is_initialized():
        raise UserError(f"{config.method.name} trains on one device. Run it without --hosts.")
    return Devices(1)


def plan_training(
    config: Config,
    origin: Origin,
    input_spec: InputSpec,
    data: SplitDataset,
    split: Split,
    input_state: InputState | None,
) -> TrainingPlan:
    """Builds the method and the loader. `input_state` is that of an earlier start, if any."""
    if config.train.validate_every and not (config.data.holdout or config.data.pairs):
        raise UserError(
            "train.validate_every requires data.holdout, the number of training identities to "
            "hold out. Test identities are scored only after training."
        )
    dataset, fitting = data.dataset, Progress()
    identities = sorted({dataset.labels[index].person for index in split.train})
    leakage.require_training_split(config, identities)
    views = dataset.view_names if dataset.modality == "silhouettes" else []
    method = config.build(len(identities), views)
    with fitting.measure_time():
        input_spec = input_spec.fit(data, split, input_state)
        needs_loader = config.train.steps or method.fit
        loader = input_spec.create_loader(data, split, config.train) if needs_loader else None
    origin = replace(
        origin, dataset=data.name, data_digest=dataset.digest, people=identities, views=views
    )
    fingerprints = leakage.select_training_fingerprints(config, dataset, split.train)
    data = data._replace(splits=[split])
    return TrainingPlan(config, origin, method, input_spec, loader, fingerprints, fitting, data)


def _select_transferable(source: Model, method: Method, name: str) -> Variables:
    """Returns all networks but the classifiers and the teacher, which are specific to `source`."""
    shapes = jax.eval_shape(method.init, jax.random.key(0))
    networks = [key for key in shapes if not is_classifier(key) and key != "teacher"]
    actual = flatten_dict(source.variables)
    for path, expected in flatten_dict({key: shapes[key] for key in networks}).items():
        if path not in actual or np.shape(actual[path]) != expected.shape:
            raise UserError(
                f"start_from: {name} has another architecture, with no {'/'.join(path)} of shape "
                f"{expected.shape}. Give both runs the same method and data.size."
            )
    return {key: source.variables[key] for key in networks}


def _inherit_variables(
    plan: TrainingPlan, test_sets: Sequence[SplitDataset], load_teacher: Callable[[], Variables]
) -> TrainingPlan:
    if (start_from := plan.config.start_from) is not None:
        source = open_model(start_from)
        inherited = _select_transferable(source, plan.method, start_from)
        fingerprints = leakage.load_fingerprints(source.config, source.origin, start_from)
        leakage.require_no_leakage(test_sets, source.origin, fingerprints)
        origin = replace(plan.origin, earlier_people=source.origin.get_training_identities())
        fingerprints |= plan.fingerprints
        plan = replace(plan, origin=origin, fingerprints=fingerprints, inherited=inherited)
    if (teacher := load_teacher()) or start_from is None:
        return replace(plan, inherited=plan.method.inherit(teacher) | plan.inherited)
    return plan


def claim_workdir(
    plan: TrainingPlan,
    workdir: Workdir,
    test_sets: Sequence[SplitDataset],
    load_teacher: Callable[[], Variables],
) -> TrainingPlan:
    """Records the run in the locked `workdir`. Returns the plan with any inherited variables."""
    if workdir.has_checkpoint():
        plan = replace(plan, fingerprints=plan.fingerprints | workdir.read_fingerprints())
    else:  # Before the claim, so that a wrong path can be corrected.
        plan = _inherit_variables(plan, test_sets, load_teacher)
    origin = workdir.register_run(plan.config, plan.origin, plan.fingerprints)
    workdir.write_input_state(plan.input_spec.get_state())
    return replace(plan, origin=origin)


def _create_initializer(plan: TrainingPlan) -> Callable[[Array], Variables]:
    method = plan.method
    if method.fit:
        assert isinstance(plan.loader, FullBatchLoader)
        with plan.fitting.measure_time():
            fitted = method.fit(plan.loader.batch)
        return lambda key: fitted

    @jax.jit  # The compiler drops the random values that are replaced.
    def initialize(key: Array, inherited: Variables) -> Variables:
        random = flatten_dict(method.init(key), keep_empty_nodes=True)
        overrides = flatten_dict(inherited)
        return unflatten_dict({path: overrides.get(path, leaf) for path, leaf in random.items()})

    return lambda key: initialize(key, plan.inherited)


def _validate(plan: TrainingPlan, devices: Devices, variables: Variables) -> dict[str, float]:
    """Returns the rank-1 and mAP metrics of the held-out identities."""
    evaluation = plan.config.evaluation.model_copy(update={"baseline": False})
    config = plan.config.model_copy(update={"evaluation": evaluation})
    model = Model(config, plan.origin, variables, plan.input_spec, devices=devices)
    embedded = scoring.embed_splits(model, plan.data, plan.data.splits)
    metrics = scoring.evaluate_splits(model, plan.data, embedded).metrics
    names = (name for name in metrics if name.partition("/")[0] in ("rank1", "map"))
    return {f"validation/{name}": metrics[name] for name in names}


def train_model(plan: TrainingPlan, devices: Devices, directory: Path) -> Model:
    """Trains, or resumes from the checkpoints in `directory`."""
    config, updates = plan.config, plan.method.updates
    with jax.default_matmul_precision(plan.method.matmul_precision):
        initialize, validate = _create_initializer(plan), partial(_validate, plan, devices)
        variables, progress = loop.run_training_loop(
            initialize,
            updates,
            plan.loader,
            config.train,
            config.seed,
            devices,
            directory,
            validate,
        )
    if plan.method.fit:
        progress.train_seconds += plan.fitting.train_seconds
        progress.cpu_seconds += plan.fitting.cpu_seconds
    return Model(config, plan.origin, variables, plan.input_spec, progress, None, devices)
