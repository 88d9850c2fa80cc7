"""`gait-jax sweep`, with stubs for Slurm and for the training process, and end to end."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from gait_jax.cli.commands import parse_assignments
from gait_jax.cli.parser import build_parser
from gait_jax.experiment import processes, slurm, sweep
from gait_jax.main import main
from gait_jax.model.config import load_config
from gait_jax.storage import read_json, write_json
from tests.samples import TINY, format_assignments
from tests.stored_runs import write_run

STUBS = {
    # Installs the workdir from staged/, or fails without one. If the file `block` exists, it takes
    # that file, and runs until it is signaled.
    "train": r"""workdir=${5#--workdir=}
        echo "${workdir#out/} $CUDA_VISIBLE_DEVICES" >>calls
        if rm block 2>/dev/null; then
          trap 'sleep 0.2; touch saved; exit 143' TERM
          echo $$ >pid.partial; mv pid.partial pid
          for _ in {1..600}; do sleep 0.05; done
        fi
        [[ -d staged/${workdir#out/} ]] || { echo 'The loss is not finite.'; exit 1; }
        mkdir -p "$workdir"; cp staged/"${workdir#out/}"/* "$workdir" """,
    # Runs the array's tasks in turn in the background, and a requeued task again.
    "sbatch": r"""cp "$1" submitted.sh; echo x >>submissions; rm -f state
        export SLURM_JOB_ID=$((6 + $(wc -l <submissions)))
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        for index in $(seq 0 "${last:-0}"); do
          [[ -z $last ]] || export SLURM_ARRAY_JOB_ID=$SLURM_JOB_ID SLURM_ARRAY_TASK_ID=$index
          while bash submitted.sh; rm requeued; do :; done
        done >>slurm.log 2>&1 </dev/null &
        echo "Submitted batch job $SLURM_JOB_ID" """,
    "srun": r"""while [[ $1 == --* ]]; do [[ $1 == --unbuffered ]] || shift; shift; done
        echo $$ >task_pid; exec "$@" """,
    "scontrol": """[[ $1 == requeue && -e saved ]] && touch requeued""",
    "sacct": "echo 'JobID|State|NodeList'",
}
COMMAND = ["sweep", "--config", "demo", "--out", "out", "--grid", "train.steps=20,10"]
NAMES = [f"train.steps={steps}/seed{seed}" for seed in (0, 1) for steps in (20, 10)]


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (bin_directory := tmp_path / "bin").mkdir()
    for name, body in STUBS.items():
        (bin_directory / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (bin_directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{bin_directory}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(sweep, "sys", SimpleNamespace(executable="train"))
    monkeypatch.setattr(sweep.LocalExecutor, "poll_seconds", 0.01)
    monkeypatch.setattr(slurm.SlurmExecutor, "poll_seconds", 0.02)
    for name, (steps, seed) in zip(NAMES, [(20, 0), (10, 0), (20, 1), (10, 1)], strict=True):
        write_run(tmp_path / "staged" / name, {"train.steps": steps, "seed": seed}, [steps + seed])
    return tmp_path


def take_calls(sandbox):
    """Returns each started run's name and GPU, since the last call."""
    (path := sandbox / "calls").touch()
    calls = [line.strip() for line in path.read_text().splitlines()]
    path.unlink()
    return calls


def call_when_blocked(sandbox, function):
    """Makes the next run block, and calls `function` in a thread once it does."""
    (sandbox / "block").touch()
    thread = threading.Thread(target=lambda: (wait_until((sandbox / "pid").exists), function()))
    thread.start()
    return thread


def test_plan_passes_each_setting_to_run_command(tmp_path):
    grid = {"train.window": ["whole", [20, 40]], "summary": ["../é '$x'", "../é/'$x'", "1e-3"]}
    variants = {"short": {"train.steps": 1}}
    runs = sweep.plan_sweep("demo", tmp_path, tmp_path, [4], {"train.steps": 2}, variants, grid)
    assert len({run.workdir for run in runs}) == 12
    assert [run.config.train.steps for run in runs] == [2] * 6 + [1] * 6
    for run in runs:
        options = build_parser().parse_args(run.command[3:])
        assert load_config(options.config, parse_assignments(options.assignments)) == run.config
        assert (options.workdir, options.data) == (str(run.workdir), str(tmp_path))
        assert (run.workdir.parents[1], run.config.seed) == (tmp_path, 4)


def test_sweep_survives_failed_run_and_retries_only_that(sandbox, capsys, caplog):
    (sandbox / "staged" / NAMES[1]).rename(sandbox / "hidden")
    assert main([*COMMAND, "--seeds", "0,1"]) == 1
    output = capsys.readouterr()
    assert take_calls(sandbox) == NAMES
    assert f"{NAMES[1]} failed (exit status 1)" in output.err
    assert "The loss is not finite." in output.err
    assert "| 20 | 2 | 20.5 ± 0.7 | baseline |" in output.out
    assert f"[4/4] {NAMES[3]}: finished" in caplog.text
    assert not (sandbox / f"out/{NAMES[1]}.log").stat().st_mode & 0o077

    (sandbox / "hidden").rename(sandbox / "staged" / NAMES[1])
    assert main([*COMMAND, "--seeds", "0,1"]) == 0
    assert take_calls(sandbox) == [NAMES[1]]
    table = capsys.readouterr().out
    assert "| 10 | 2 | 10.5 ± 0.7 | −10.0" in table
    assert main(["table", "out"]) == 0
    assert capsys.readouterr().out == table


def test_results_of_early_step_or_other_data_or_evaluation_are_not_skipped(sandbox):
    assert main([*COMMAND, "--seeds", "0"]) == 0
    take_calls(sandbox)
    path = sandbox / "out" / NAMES[0] / "results.json"
    write_json(path, read_json(path) | {"steps": 5})
    assert main([*COMMAND, "--seeds", "0"]) == 0
    assert take_calls(sandbox) == NAMES[:1]
    for options in (["--data", "bin"], ["--set", "evaluation.baseline=false"]):
        main([*COMMAND, "--seeds", "0", *options])
        assert take_calls(sandbox) == NAMES[:2]
    assert main([*COMMAND, "--seeds", "0", "--set", "train.people=2"]) == 2
    assert not take_calls(sandbox)


def test_runs_are_spread_over_visible_gpus(sandbox, monkeypatch):
    def release_first_run():
        wait_until(lambda: len(list(sandbox.glob("out/*/*/run.json"))) == 3)
        os.kill(int((sandbox / "pid").read_text()), signal.SIGKILL)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    thread = call_when_blocked(sandbox, release_first_run)
    assert main([*COMMAND, "--seeds", "0,1", "--gpus", "0,2"]) == 1
    thread.join()
    gpus = [call.split()[1] for call in take_calls(sandbox)]
    assert sorted(map(gpus.count, "46")) == [1, 3]
    assert main([*COMMAND, "--gpus", "3"]) == 2


def test_sigterm_lets_run_save_and_rerun_resumes(sandbox):
    thread = call_when_blocked(sandbox, lambda: os.kill(os.getpid(), signal.SIGTERM))
    assert main([*COMMAND, "--seeds", "0"]) == 143
    thread.join()
    assert (sandbox / "saved").exists()
    assert main([*COMMAND, "--seeds", "0"]) == 0
    assert take_calls(sandbox) == [NAMES[0], *NAMES[:2]]


def test_sweep_waits_for_run_that_outlived_its_sweep(sandbox, caplog):
    def stop_orphan():
        wait_until(lambda: "Waiting for the processes" in caplog.text)
        process.terminate()

    thread = call_when_blocked(sandbox, stop_orphan)
    with processes.lock_sweep(sandbox / "out") as descriptor:
        process = subprocess.Popen(["train"], pass_fds=[descriptor])
    assert main([*COMMAND, "--seeds", "0"]) == 0
    assert process.poll() == 143
    thread.join()


def test_slurm_array_reports_failure_and_resubmits_only_that(sandbox, capsys):
    command = [*COMMAND, "--seeds", "0", "--slurm", "partition=gpu", "time=30"]
    (sandbox / "staged" / NAMES[0]).rename(sandbox / "hidden")
    assert main(command) == 1
    assert f"{NAMES[0]} failed (Slurm job 7_0)" in capsys.readouterr().err
    script = (sandbox / "submitted.sh").read_text()
    for flag in ("array=0-1", "partition=gpu", "time=30", "gpus-per-node=1", "signal=USR2@180"):
        assert f"#SBATCH --{flag}" in script
    (sandbox / "hidden").rename(sandbox / "staged" / NAMES[0])
    assert main(command) == 0
    assert take_calls(sandbox) == [*NAMES[:2], NAMES[0]]


def test_slurm_job_outlives_sweep_and_saves_before_requeue(sandbox, caplog):
    def signal_job():
        wait_until(lambda: "2 are already in the queue" in caplog.text)
        for name in ("pid", "task_pid"):
            os.kill(int((sandbox / name).read_text()), signal.SIGUSR2)

    def stop_sweep():
        wait_until(lambda: read_json(sandbox / "out/sweep.json")["jobs"])
        os.kill(os.getpid(), signal.SIGTERM)

    command = [*COMMAND, "--seeds", "0", "--slurm"]
    call_when_blocked(sandbox, stop_sweep)
    assert main(command) == 143
    assert "scancel 7" in caplog.text
    (thread := threading.Thread(target=signal_job)).start()
    assert main(command) == 0
    thread.join()
    assert (sandbox / "submissions").read_text() == "x\n"
    assert take_calls(sandbox) == [NAMES[0], *NAMES[:2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid train.stesp=1,2", "did you mean 'steps'"),
        ("--grid train.steps=1,-2", "train.steps"),
        ("--grid train.steps", "KEY=V1,V2"),
        ("--grid train.steps=1,1", "more than once"),
        ("--grid train.steps=1 train.steps=2", "more than once"),
        ("--grid train.steps=1,2 --set train.steps=3", "also in --set"),
        ("--grid seed=1,2", "Use --seeds"),
        ("--variant train.steps=1", "unique name"),
        ("--variant ../up train.steps=1", "unique name"),
        ("--data absent", "absent does not exist"),
        ("--grid " + " ".join(f"key{i}=1,2" for i in range(40)), "the limit is 1,000"),
        ("--slurm time=4:00:00", "in minutes"),
        ("--slurm partiton=gpu", "partition"),
        ("--slurm nodes=2", "must be 1"),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_sweep_exits_2_and_writes_nothing(arguments, message, sandbox, capsys):
    assert main(["sweep", "--config", "demo", "--seeds", "0", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (sandbox / "runs").exists()


@pytest.mark.slow
def test_killed_sweep_resumes_and_tabulates_real_runs(tmp_path, capsys):
    overrides = format_assignments(TINY | {"train.steps": 40, "train.checkpoint_every": 2})
    command = ["sweep", "--config", "demo", "--out", str(tmp_path), "--seeds", "0,1", *overrides]
    process = subprocess.Popen([sys.executable, "-m", "gait_jax.main", *command], process_group=0)
    while not any(path.name.isdecimal() for path in tmp_path.glob("base/seed0/checkpoints/*")):
        assert process.poll() is None
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert main([*command, "--gpus", "0,1"]) == 0
    capsys.readouterr()
    results = [read_json(tmp_path / f"base/seed{seed}/results.json") for seed in (0, 1)]
    assert results[0]["resumed_from"]
    assert main(["table", str(tmp_path), "--format", "json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert row["metrics"]["rank1/nm"]["values"] == [x["metrics"]["rank1/nm"] for x in results]
