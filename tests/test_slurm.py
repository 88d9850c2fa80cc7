"""launch/slurm.sh, with stubs that handle signals as Slurm's manual pages describe."""

import os
import signal
import subprocess
import time

import pytest

from tests.test_launch import LAUNCH, SPECIAL_ASSIGNMENT, Sandbox, get_host_options

STUBS = {
    # Without $STATUS, it trains until SIGTERM, and then needs time to save.
    "python": r"""printf '%s\n' "$@" >"$(mktemp "$SANDBOX/calls/XXXXXX")"
        [[ -z $STATUS ]] || exit "$STATUS"
        trap 'trap "" TERM; sleep 0.1; touch "$SANDBOX/saved.$$"; exit 143' TERM
        touch "$SANDBOX/task.$$"
        for _ in {1..1500}; do sleep 0.02; done""",
    "srun": r"""[[ $1 != --help ]] || exec echo '  --ignore-signals=signals...'
        trap 'kill -KILL $(jobs -p)' TERM
        [[ $1 != --ignore-signals=TERM ]] || { trap : TERM; shift; }
        for task in 0 1; do SLURM_PROCID=$task "$@" & done
        until wait; do :; done
        [[ -z $STATUS ]] || exit "$STATUS"
        exit 143""",
    "scancel": r"""[[ $* == '--signal=TERM 12345' ]] || exit 1
        for file in "$SANDBOX"/task.*; do kill -TERM "${file##*.}"; done""",
    "scontrol": r"""case $* in
          'show hostnames node[7-8]') printf 'node7\nnode8\n' ;;
          'requeue 12345') touch "$SANDBOX/requeued" ;;
          *) exit 1 ;;
        esac""",
}


def start_job(directory, node_count, status=""):
    sandbox = Sandbox(directory)
    for name, body in STUBS.items():
        sandbox.add_stub(name, body)
    variables = {
        "PATH": f"{directory / 'bin'}:{os.environ['PATH']}",
        "SANDBOX": str(directory),
        "STATUS": str(status),
        "SLURM_JOB_ID": "12345",
        "SLURM_JOB_NODELIST": "node[7-8]",
        "SLURM_JOB_NUM_NODES": str(node_count),
    }
    command = LAUNCH / "slurm.sh", "--config", "demo", "--set", SPECIAL_ASSIGNMENT
    return sandbox, subprocess.Popen(command, env=os.environ | variables, start_new_session=True)


@pytest.mark.parametrize("node_count", [1, 2])
@pytest.mark.parametrize("event", ["preemption", "time_limit"])
def test_tasks_save_before_the_job_ends(event, node_count, tmp_path):
    _, job = start_job(tmp_path, node_count)
    while len(list(tmp_path.glob("task.*"))) < node_count and job.poll() is None:
        time.sleep(0.01)
    if event == "preemption":
        os.killpg(job.pid, signal.SIGTERM)
    else:
        job.send_signal(signal.SIGUSR1)
    assert job.wait() == 143
    assert len(list(tmp_path.glob("saved.*"))) == node_count
    assert (tmp_path / "requeued").exists() == (event == "time_limit")


@pytest.mark.parametrize("status", [0, 1, 2, 143])
@pytest.mark.parametrize(
    "expected_options", [[(None, 1, 0)], [("node7:22345", 2, 0), ("node7:22345", 2, 1)]]
)
def test_job_is_requeued_only_if_its_tasks_were_stopped(status, expected_options, tmp_path):
    sandbox, job = start_job(tmp_path, len(expected_options), status)
    assert job.wait() == status
    assert (tmp_path / "requeued").exists() == (status == 143)
    assert get_host_options(sandbox) == expected_options
    assert all(options.assignments == [SPECIAL_ASSIGNMENT] for options in sandbox.parse_calls())
