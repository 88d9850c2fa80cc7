"""The training loop's transfers to the host, and its errors."""

import jax
import jax.numpy as jnp
import optax
import pytest

import gait_jax
from gait_jax.data.loaders import FullBatchLoader
from gait_jax.errors import TrainingError, UserError
from gait_jax.nn.layers import get_compute_dtype
from gait_jax.storage import read_json
from gait_jax.training import loop, monitor
from gait_jax.training.devices import Devices
from gait_jax.training.settings import LoopSettings
from gait_jax.training.updates import Outcome, Update, create_initial_state
from tests.samples import TINY


def train_counter(workdir, nan_step=0, validate=None, **schedule):
    """Trains a parameter that decreases by 1 per step, so that the loss of step n is -n."""

    def compute_loss(variables, batch, key):
        value = variables["counter"]["params"] - 1
        return Outcome(value, {"check": jnp.where(value == -nan_step, jnp.nan, 0)})

    update = Update("train", ("counter",), compute_loss, optax.sgd(1))
    variables = {"counter": {"params": jnp.zeros(())}}
    settings = LoopSettings(**schedule)
    return loop.run_training_loop(
        lambda key: variables,
        [update],
        FullBatchLoader(0),
        settings,
        0,
        Devices(2),
        workdir,
        validate,
    )


def test_metrics_are_fetched_only_at_log_steps_and_checkpoints(tmp_path, monkeypatch):
    fetched_step_counts = []

    def count_fetch(pending):
        fetched_step_counts.append(len(pending))
        return jax.tree.map(lambda value: value[0].item(), jax.device_get(pending))

    monkeypatch.setattr(monitor, "unreplicate", count_fetch)
    _, progress = train_counter(tmp_path, steps=25, log_every=10, checkpoint_every=14)
    assert [count for count in fetched_step_counts if count] == [10, 4, 6, 5]
    assert progress.curves["train/loss"] == [[10, -5.5], [20, -15.5], [25, -23]]


@pytest.mark.parametrize(
    ("nan_step", "expected"), [(3, "Nothing was saved"), (7, "checkpoint of step 5 is kept")]
)
def test_non_finite_metric_names_its_step_and_the_remaining_checkpoint(
    nan_step, expected, tmp_path
):
    with pytest.raises(TrainingError, match=f"train/check is nan at step {nan_step}.*{expected}"):
        train_counter(tmp_path, nan_step, steps=20, log_every=100, checkpoint_every=5)


def test_validation_logs_metrics_of_the_current_variables(tmp_path):
    def validate(variables):
        return {"validation/value": float(variables["counter"]["params"])}

    _, progress = train_counter(tmp_path, validate=validate, steps=9, validate_every=4)
    assert progress.curves["validation/value"] == [[4, -4], [8, -8]]


@pytest.mark.parametrize(("dtype", "expected"), [("auto", 1 + 2**-10), ("bfloat16", 1)])
def test_dtype_applies_inside_the_step_only(dtype, expected):
    def compute_loss(variables, batch, key):
        return Outcome(variables["x"]["params"].astype(get_compute_dtype()).astype(float))

    devices, updates = Devices(1, dtype=dtype), [Update("u", ("x",), compute_loss, optax.sgd(1))]
    state = create_initial_state({"x": {"params": jnp.array(1 + 2**-10)}}, updates)
    train_step = devices.compile_step(updates, FullBatchLoader.draw_batch)
    assert train_step(*devices.replicate((state, 0, 0, 0)))[1]["u/loss"] == expected
    assert get_compute_dtype() == jnp.float32


def test_validation_on_test_identities_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"requires data\.holdout"):
        gait_jax.run("demo", None, tmp_path, TINY | {"train.validate_every": 2})


def test_last_validation_equals_the_final_holdout_score(tmp_path):
    overrides = {"train.validate_every": 3, "data.holdout": 2, "train.people": 2}
    metrics = gait_jax.run("demo", None, tmp_path, TINY | overrides)["metrics"]
    curve = read_json(tmp_path / "details.json")["curves"]["validation/rank1/nm"]
    assert [step for step, _ in curve] == [3, 6]
    assert curve[-1][1] == metrics["rank1/nm"]
