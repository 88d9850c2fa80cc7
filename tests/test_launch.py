"""The scripts in launch/, with stubs for ssh, pip and the program that they start."""

import os
import subprocess
from pathlib import Path
from shutil import copytree

import pytest

from gait_jax.cli.parser import build_parser

LAUNCH = Path(__file__).parents[1] / "launch"
SPECIAL_ASSIGNMENT = 'train.window=[20, 40] "$HOME" \'*'  # Must be passed through unchanged.
STUBS = {
    # Each call's arguments go to a file. The exit status is in the file `status`.
    "python": r"""printf '%s\n' "$@" >"$(mktemp "$SANDBOX/calls/XXXXXX")"
        exit "$(cat "$SANDBOX/status" 2>/dev/null || echo 0)" """,
    "ssh": r"""echo "$2" >>"$SANDBOX/visited"; cd /; exec bash -c "$3" """,
}


class Sandbox:
    def __init__(self, directory):
        self.directory = directory
        for name in ("bin", "calls"):
            (directory / name).mkdir()
        for name, body in STUBS.items():
            self.add_stub(name, body)

    def add_stub(self, name, body):
        (self.directory / "bin" / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (self.directory / "bin" / name).chmod(0o755)

    def run_command(self, *command, status=0, **env):
        (self.directory / "status").write_text(str(status))
        env |= {
            "PATH": f"{self.directory / 'bin'}:{os.environ['PATH']}",
            "SANDBOX": str(self.directory),
        }
        return subprocess.call(command, cwd=self.directory, env=os.environ | env)

    def read_calls(self):
        return sorted(file.read_text().splitlines() for file in self.directory.glob("calls/*"))

    def parse_calls(self):
        """Returns the gait-jax calls, parsed by its argument parser."""
        assert all(call[:2] == ["-m", "gait_jax.main"] for call in self.read_calls())
        return [build_parser().parse_args(call[2:]) for call in self.read_calls()]


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def get_host_options(sandbox):
    return [
        (options.coordinator, options.hosts, options.host_index)
        for options in sandbox.parse_calls()
    ]


def test_local_script_runs_each_config(sandbox):
    assert sandbox.run_command(LAUNCH / "local.sh", "a", "b") == 0
    assert [call[-1] for call in sandbox.read_calls()] == ["a", "b"]


@pytest.mark.parametrize("status", [0, 2])
def test_hosts_script_starts_process_per_host(status, sandbox):
    command = (
        LAUNCH / "hosts.sh",
        "me@one,two",
        "run",
        "--config",
        "demo",
        "--set",
        SPECIAL_ASSIGNMENT,
    )
    assert sandbox.run_command(*command, status=status, PORT="7") == status
    assert sorted((sandbox.directory / "visited").read_text().split()) == ["me@one", "two"]
    assert get_host_options(sandbox) == [("one:7", 2, 0), ("one:7", 2, 1)]
    assert all(options.assignments == [SPECIAL_ASSIGNMENT] for options in sandbox.parse_calls())


@pytest.fixture
def script(sandbox):
    sandbox.add_stub("make", "mkdir -p .venv/bin && touch .venv/bin/activate")
    sandbox.add_stub("uv", "true")
    return copytree(LAUNCH, sandbox.directory / "launch") / "gpu_machine.sh"


def test_gpu_script_continues_after_failed_benchmark(sandbox, script):
    sandbox.add_stub("gait-jax", 'python gait-jax "$@"; exit 1')
    assert sandbox.run_command(script) == 1
    calls = sandbox.read_calls()
    assert ["-m", "benchmarks.speed", "--out", "results/speed_gpu.json"] in calls
    assert any("benchmarks.real_run" in call for call in calls)
    assert build_parser().parse_args(calls[-1][1:]).trace


def test_gpu_script_runs_no_benchmark_without_gpu(sandbox, script):
    assert sandbox.run_command(script, status=1) == 1
    assert [call[0] for call in sandbox.read_calls()] == ["-c"]
