"""The commands that look after an agent's store."""

import re
import sys
from contextlib import redirect_stdout

import click

from ...core.graph.statuses import RunStatus
from ...core.principal import Principal
from .loading import load_stored
from .options import agent_argument, anyone, json_option, run_argument
from .telling import standing
from .terminal import count, print_json, print_table, say

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")


@click.command()
@agent_argument
@json_option
def recover(spec: str, as_json: bool) -> None:
    """Fire due timers and resume dead workers' runs, once."""
    agent = load_stored(spec)
    with redirect_stdout(sys.stderr):
        runs = agent.recover()
    if as_json:
        print_json([run.as_json() for run in runs])
    elif runs:
        print_table([{"run": run.id, "status": standing(run)} for run in runs])
    else:
        say("No run was recovered.")


@click.command()
@agent_argument
@click.option("--status", metavar="STATUS", help="Only runs with this status.")
def export(spec: str, status: RunStatus | None) -> None:
    """Print whole runs as JSON Lines."""
    agent = load_stored(spec)
    agent.runs(status, limit=1)  # a misspelt status must not pass for an empty store
    for line in agent.export(status):
        sys.stdout.write(line + "\n")


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError("This cannot be undone. Add --yes to go ahead.")
    click.confirm(question, abort=True, err=True)


@click.command()
@agent_argument
@run_argument
@yes_option
@anyone
@json_option
def delete(spec: str, run_id: str, yes: bool, who: Principal | None, as_json: bool) -> None:
    """Erase a stopped run.

    Its sub-agents' runs go too. The identities of its keyed writes are kept.
    """
    agent = load_stored(spec)
    if not yes:
        run = agent.get(run_id, who)
        _confirm(f"Erase run {run.id} ({run.status}) for good?")
    agent.delete(run_id, who)
    _deleted(1, as_json)


@click.command()
@agent_argument
@click.option("--older-than", "age", metavar="AGE", required=True, help="Such as 90d. Units: s, m, h, d, w.")
@yes_option
@json_option
def prune(spec: str, age: str, yes: bool, as_json: bool) -> None:
    """Erase the runs untouched for some time.

    Runs that wait for staff, or that have an unknown write, are kept.
    """
    if not (match := re.fullmatch(r"([0-9]{1,9})([smhdw])", age)):
        raise click.UsageError(f"--older-than takes a whole number and a unit, such as 90d or 12h, not {age!r:.60}.")
    agent = load_stored(spec)
    if not yes:
        _confirm(f"Erase every finished run untouched for {age}, for good?")
    _deleted(agent.prune(int(match[1]) * _UNITS[match[2]]), as_json)


def _deleted(number: int, as_json: bool) -> None:
    if as_json:
        print_json({"deleted": number})
    else:
        say(f"Deleted {count(number, 'run')}.")
