"""End-to-end runs: resumption, workdirs, reports and command-line errors."""

import shutil
import signal
import subprocess
import sys
import time

import chex
import numpy as np
import pytest

import gait_jax
from gait_jax.errors import TrainingError, UserError
from gait_jax.main import main
from gait_jax.model.files import open_model
from gait_jax.model.workdir import Workdir
from gait_jax.storage import read_json
from tests.samples import TINY, format_assignments, render_walker_masks, save_frames


def build_arguments(workdir, overrides, name="demo"):
    return ["--config", name, "--workdir", str(workdir), *format_assignments(overrides)]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    return workdir, gait_jax.run("demo", None, workdir, TINY | {"train.checkpoint_every": 3})


def test_run_writes_results_checkpoints_logs_and_report(finished_run):
    workdir, results = finished_run
    assert results == read_json(workdir / "results.json")
    assert (results["config"], results["steps"], results["resumed_from"]) == ("demo", 6, [])
    assert {path.name for path in (workdir / "checkpoints").iterdir()} == {"3", "6"}
    assert list((workdir / "logs").glob("events.out.tfevents.*"))
    page = (workdir / "report.html").read_text()
    assert f"{results['metrics']['rank1/cl']:.2f}" in page
    assert page.count('src="') == page.count('src="data:') > 0


def test_evaluate_and_rerun_reproduce_results(finished_run):
    workdir, results = finished_run
    assert gait_jax.evaluate(workdir) == results
    assert gait_jax.run(workdir / "config.yaml", None, workdir) == results


def test_checkpoint_resumes_with_streaming_and_other_device_count(finished_run, tmp_path):
    workdir = shutil.copytree(finished_run[0], tmp_path / "copy")
    shutil.rmtree(workdir / "checkpoints/6")
    overrides = {"train.devices": 2, "train.resident_gib": 0}
    assert gait_jax.run("demo", None, workdir, TINY | overrides)["resumed_from"] == [3]
    curves = [
        read_json(directory / "details.json")["curves"] for directory in (workdir, finished_run[0])
    ]
    chex.assert_trees_all_close(*curves, rtol=1e-4)


def test_interrupted_run_holds_lock_and_resumes_to_same_result(tmp_path, capsys):
    overrides = TINY | {"train.steps": 600, "train.checkpoint_every": 100, "train.log_every": 50}
    expected = gait_jax.run("demo", None, tmp_path / "uninterrupted", overrides)
    workdir = tmp_path / "interrupted"
    command = [sys.executable, "-m", "gait_jax.main", *build_arguments(workdir, overrides)]
    with subprocess.Popen(command) as process:
        while not (workdir / "checkpoints/100").exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGSTOP)
        try:
            second_status = main(build_arguments(workdir, overrides))
        finally:
            process.send_signal(signal.SIGTERM)
            process.send_signal(signal.SIGCONT)
    assert (process.returncode, second_status) == (143, 2)
    assert "Another process" in capsys.readouterr().err
    results = gait_jax.run("demo", None, workdir, overrides)
    assert len(results["resumed_from"]) == 1
    assert results["metrics"] == expected["metrics"]
    chex.assert_trees_all_equal(
        *(open_model(directory).variables for directory in (workdir, tmp_path / "uninterrupted"))
    )


def test_diverging_run_raises_and_keeps_finite_checkpoint(tmp_path):
    overrides = TINY | {"method.optimizer.rate": 1e30, "train.checkpoint_every": 1}
    with pytest.raises(
        TrainingError, match=r"train/\w+ is (nan|inf) at step|is not finite at step"
    ):
        gait_jax.run("demo", None, tmp_path, overrides)
    chex.assert_tree_all_finite(open_model(tmp_path).variables)


def test_run_rejects_workdir_of_other_config(finished_run, capsys):
    before = read_files(finished_run[0])
    assert main(build_arguments(finished_run[0], TINY | {"seed": 1})) == 2
    assert "another config, demo: seed is 0 there, 1 here" in capsys.readouterr().err
    assert read_files(finished_run[0]) == before


def test_run_preserves_unrelated_files(tmp_path):
    (tmp_path / "results.json").write_text("unrelated")
    assert main(build_arguments(tmp_path, TINY)) == 2
    assert read_files(tmp_path) == {tmp_path / "results.json": b"unrelated"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config dmeo", "did you mean 'demo'"),
        ("run --config demo --set sed=1", "did you mean 'seed'"),
        ("run --config demo --set seed", "KEY=VALUE"),
        ("run --config demo --data .", "data.name=folders"),
        ("run --config raw_gei_casia_b --data absent", "absent does not exist"),
        ("run --config raw_gei_casia_b --data .", "holds no casia_b files"),
        ("evaluate .", "contains no run"),
        ("compare .", "results.json does not exist"),
    ],
)
def test_invalid_arguments_exit_2_and_write_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_configs_lists_costs_and_results(capsys):
    assert main(["configs"]) == 0
    assert "23.4 / 16.2 / 6.6" in capsys.readouterr().out


def test_compare_reports_accuracy_difference(finished_run, tmp_path):
    data = {key: value for key, value in TINY.items() if key.startswith("data")}
    gait_jax.run("raw_gei_casia_b", None, tmp_path / "raw", data)
    output_path = tmp_path / "out.html"
    assert (
        main(["compare", str(tmp_path / "raw"), str(finished_run[0]), "--out", str(output_path)])
        == 0
    )
    raw, trained = (
        read_json(path / "details.json")["tables"]["nm"]
        for path in (tmp_path / "raw", finished_run[0])
    )
    assert f">{round(trained[0][0] - raw[0][0]):+d}<" in output_path.read_text()


def test_run_supports_custom_dataset_without_views(finished_run, tmp_path):
    data_directory = tmp_path / "custom"
    for identity, sequence_index in np.ndindex(7, 2):
        save_frames(
            data_directory / f"<i>{identity}" / f"w{sequence_index}",
            render_walker_masks(identity, frames=4 + sequence_index),
        )
    save_frames(data_directory / "<i>0/empty", 0 * render_walker_masks(frames=2))
    (data_directory / "<i>1/w1/2.png").write_bytes(b"not an image")
    overrides = TINY | {"data.name": "folders"}

    assert (
        "rank1/all" in gait_jax.run("demo", data_directory, tmp_path / "run", overrides)["metrics"]
    )
    page = (tmp_path / "run/report.html").read_text()
    assert "<i>" not in page
    for text in ("damaged image: 1", "&gt;1/w1/2.png", "unusable walk: 1", "&gt;0/empty"):
        assert text in page
    with pytest.raises(UserError, match="needs view labels"):
        gait_jax.run("vstn_casia_b_cpu", data_directory, tmp_path / "vstn", overrides)

    assert gait_jax.evaluate(finished_run[0], "folders", data_directory)["dataset"] == "folders"
    assert read_json(finished_run[0] / "results.json") == finished_run[1]

    (data_directory / "<i>2/w0/1.png").unlink()
    with pytest.raises(UserError, match="data has changed"):
        gait_jax.run("demo", data_directory, tmp_path / "run", overrides)

    training_identities = Workdir(tmp_path / "run").read()[1].people
    for identity in data_directory.iterdir():
        if identity.name not in training_identities:
            shutil.rmtree(identity)
    with pytest.raises(UserError, match="was trained on"):
        gait_jax.evaluate(tmp_path / "run")
