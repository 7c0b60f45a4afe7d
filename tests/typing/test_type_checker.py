"""A type checker reports users' mistakes and accepts correct programs, and each method shows its own signature."""

import inspect
import os
import pydoc
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_origin, get_type_hints

import pytest

from interlock import Agent, DefinitionError, StreamEvent, StreamEventType, commands
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.hosts.temporal import Client
from interlock.models import Scripted

HERE = Path(__file__).parent


def test_mypy_reports_exactly_the_marked_lines(tmp_path):
    # They are checked outside the package, as a user's program is.
    for name in ("correct.py", "mistakes.py", "mypy.ini"):
        shutil.copy(HERE / name, tmp_path)
    lines = (HERE / "mistakes.py").read_text(encoding="utf-8").splitlines()
    marked = {f"mistakes.py:{number}" for number, line in enumerate(lines, 1) if line.endswith("# mistake")}
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "correct.py", "mistakes.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert len(marked) >= 20
    assert set(re.findall(r"^(.*?): error:", done.stdout, re.MULTILINE)) == marked, done.stdout + done.stderr


@pytest.mark.parametrize("owner", [Agent, Client])
def test_each_method_shows_its_own_name_and_signature(owner):
    shown = pydoc.render_doc(owner, renderer=pydoc.plaintext)
    methods = {name: each for name, each in inspect.getmembers(owner, inspect.isfunction) if name[0] != "_"}
    assert methods
    for name, method in methods.items():
        assert method.__name__ == name
        assert re.search(rf"\b{name}\([\s|]*self", shown)
        parameters = inspect.signature(method).parameters
        assert all(each.kind is not each.VAR_POSITIONAL for each in parameters.values()), name
        assert method.__doc__, name
        if awaited := methods.get(f"a{name}"):
            assert list(inspect.signature(awaited).parameters) == list(parameters)


def test_arun_shows_what_run_takes():
    assert list(inspect.signature(Agent.arun).parameters)[1:] == [
        "text",
        "run_id",
        "principal",
        "context",
        "attachments",
        "history",
    ]
    assert inspect.iscoroutinefunction(Agent.arun)


def test_the_literal_names_every_type_of_stream_event():
    events = [get_origin(each) or each for each in get_args(StreamEvent)]
    assert {get_args(get_type_hints(each)["type"])[0] for each in events} == set(get_args(StreamEventType))


def test_every_command_is_exported():
    ours = {kind.__name__ for kind in commands.Command.kinds.values() if kind.__module__.startswith("interlock.core.")}
    assert {*ours, "Command"} == set(commands.__all__)


def test_a_missing_checkpointer_is_named_at_run_time_too():
    with pytest.raises(DefinitionError, match="needs a checkpointer="):
        agent_loop().compile(Scripted([]))


@pytest.mark.parametrize("method", ["stream", "astream"])
def test_arguments_beside_a_streamed_function_are_refused(method):
    agent = agent_loop().compile(Scripted(["Hello."]), checkpointer=Memory())
    with pytest.raises(DefinitionError, match="pass it alone"):
        getattr(agent, method)(lambda observed: observed.run("Hi"), run_id="7")
    assert agent.runs() == []
