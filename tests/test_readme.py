"""What the README shows as output is what its commands print."""

import re
import sys

import pytest
from click.testing import CliRunner
from support import ROOT

from interlock.hosts.cli import main

PAGE = (ROOT / "README.md").read_text(encoding="utf-8")
CODE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
PROVED, BROKEN, KILLED = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


def verified(folder, code):
    (folder / "refunds.py").write_text(code, encoding="utf-8")
    result = CliRunner().invoke(main, ["verify", "refunds.py:agent"])
    return result.exit_code, result.stdout


def without_values(story):
    """Another version of the solver may choose others."""
    return re.sub(r"\(\w+=[^)]*\)", "()", story)


def test_it_pays_once_however_often_it_is_run(capsys):
    for paid in 1, 0:
        exec(CODE, module := {"__name__": "__main__"})
        module["agent"].definition.checkpointer.close()
        assert len(module["payments"]) == paid
        assert f"# {capsys.readouterr().out}" in CODE


def test_the_claim_is_proved(folder):
    assert verified(folder, CODE) == (0, PROVED)


def test_the_careless_edge_gives_the_story(folder):
    edge = re.search(r"adds `(Edge.*?)`", PAGE)[1]
    status, story = verified(folder, CODE.replace("edges = [", f"edges = [{edge},"))
    assert (status, without_values(story)) == (1, without_values(BROKEN))


def test_the_killed_run_is_the_demos():
    shown = CliRunner().invoke(main, ["demo", "cancellation"], env={"COLUMNS": "120"}).stdout
    assert re.search(".*".join(map(re.escape, KILLED.splitlines())), shown, re.DOTALL)
