"""`interlock save-test`."""

import os
import re
from pathlib import Path

import click

from ...core.errors import InterlockError
from ...review.simulation import SavedRun
from .loading import load_agent, load_stored, on_store
from .options import agent_argument, run_argument
from .outputs import OUTPUT_FILE, write
from .terminal import say

_TEST = '''\
"""A past run, which is in the JSON file of the same name. No model or tool is called.

If a change of policy is meant to change this run, edit the lines below.
"""

from pathlib import Path

from interlock.hosts.cli.loading import load_agent
from interlock.review.simulation import SavedRun

HERE = Path(__file__)


def test_{name}():
    agent = load_agent({spec})
    assert SavedRun.read(HERE.with_suffix(".json")).outcome(agent) == [
{lines}
    ]
'''


@click.command()
@agent_argument
@run_argument
@click.option("-o", "--output", type=OUTPUT_FILE, help="The test's file.  [default: tests/test_run_RUN.py]")
@click.option("--store", metavar="FILE|URL", help="Read the run from this SQLite file or Postgres database.")
@click.option("--force", is_flag=True, help="Replace the files if they exist.")
def save_test(spec: str, run_id: str, output: Path | None, store: str | None, force: bool) -> None:
    """Save a stored run as a pytest test.

    The test fails if a change to AGENT would judge one of the run's calls otherwise, or would take the run another way.
    """
    name = "run_" + re.sub(r"[^A-Za-z0-9]+", "_", run_id)[:80]
    test = output or Path("tests", f"test_{name}.py")
    if test.suffix != ".py":
        raise click.UsageError(f"-o takes a Python file, such as tests/test_{name}.py.")
    data = test.with_suffix(".json")
    if taken := None if force else next(filter(Path.exists, [test, data]), None):
        raise InterlockError(f"{taken} exists. Name another file with -o, or add --force.")
    agent = load_agent(spec) if store else load_stored(spec)
    saved = SavedRun.of(on_store(agent, store) if store else agent, run_id)
    lines = "\n".join(f"        {line!r}," for line in saved.outcome(agent))
    write(data, saved.as_text().encode())
    write(test, _TEST.format(name=name, spec=_as_seen_from(test, spec), lines=lines).encode())
    for call in saved.judged_by(agent).calls:
        if call.was and call.has_changed:
            say(f"The test expects today's verdict on {call.tool}: {call.label}. At the time it was {call.was.label}.")
    say("The JSON file holds the whole run, with the user's words and the look-ups. Read it before you share it.")


def _as_seen_from(test: Path, spec: str) -> str:
    """An expression that names the agent, whatever folder the test is run in."""
    where, _, name = spec.rpartition(":")
    if not where.endswith(".py"):
        return repr(spec)
    return f"str(HERE.parent / {Path(os.path.relpath(where, test.parent)).as_posix() + ':' + name!r})"
