"""The project that `interlock new` writes works as its README and its CI say."""

import shlex
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from interlock.hosts.cli import main


def run(folder, line):
    words = shlex.split(line)
    program = [sys.executable] if words[0] == "python" else [sys.executable, "-m", words[0]]
    return subprocess.run([*program, *words[1:]], cwd=folder, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    assert run(tmp_path, "interlock new 'Zoë\"s $shop'").returncode == 0
    return tmp_path / 'Zoë"s $shop'


def test_its_ci_passes_until_the_policy_is_loosened(project):
    workflow = yaml.safe_load((project / ".github/workflows/ci.yml").read_text())
    _, tests, *checks = [step["run"] for step in workflow["jobs"]["check"]["steps"] if "run" in step]
    for line in tests, *checks, "interlock check agent.py:agent":
        assert (done := run(project, line)).returncode == 0, done.stdout + done.stderr
    source = project / "agent.py"
    source.write_text(source.read_text().replace('Total("amount") > 100', 'Total("amount") > 5000'))
    assert [run(project, line).returncode for line in checks] == [1, 1]


def test_its_first_run_waits_and_says_how_to_approve_it(project):
    status, approve = run(project, "python agent.py").stdout.splitlines()
    assert status == "paused_for_approval"
    assert "Your money is on its way." in run(project, approve).stdout


def test_it_overwrites_nothing(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    result = CliRunner().invoke(main, ["new", str(tmp_path)])
    assert (result.exit_code, [each.name for each in tmp_path.iterdir()]) == (2, ["README.md"])
    assert "README.md exists" in result.stderr
