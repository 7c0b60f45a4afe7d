"""The commands that start or move one run."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import click

from ...core.agent import Agent
from ...core.errors import CommandRefused
from ...core.principal import Principal
from ...core.run import Run
from ...core.waits import approval_of
from .loading import is_stored, load_agent, load_stored
from .options import agent_argument, anyone, json_option, principal, run_argument, staff
from .telling import PAUSES, added, lines_of, print_next_step
from .terminal import Line, print_json, print_lines, say

approval_argument = click.argument("approval_id", metavar="APPROVAL")
message_option = click.option("--message-id", metavar="ID", help="With the same id, a second delivery does nothing.")


def _act(
    spec: str,
    run_id: str | None,
    as_json: bool,
    command: Callable[[Agent], Run],
    *,
    aims: Sequence[str] = ("completed",),
    stored: bool = True,
) -> None:
    """Give a command, print what it added to the run `run_id`, and exit by how the run stopped."""
    agent = load_stored(spec) if stored else load_agent(spec)
    before = lines_of(agent.get(run_id)) if run_id is not None and not as_json else []
    with redirect_stdout(sys.stderr):  # what a tool prints is not ours
        result = command(agent)
    if as_json:
        print_json(result.as_json())
    else:
        print_lines([Line("run", result.id), *added(before, lines_of(result))])
        if is_stored(agent):
            print_next_step(spec, result)
        elif result.status in PAUSES:
            say("\nThis run is kept in Memory(), so it ends here. Use interlock chat, or a SQLite checkpointer.")
    sys.exit(exit_status(result, aims))


def exit_status(run: Run, aims: Sequence[str] = ("completed",)) -> int:
    return 0 if run.status in aims else 3 if run.status in (*PAUSES, "running") else 1


def _json(option: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"{option} takes JSON, and this is not: {error}") from None


def edited(arguments: Mapping[str, Any], edits: Sequence[str]) -> dict[str, Any]:
    """The arguments with each NAME=VALUE applied. A value is JSON, unless it replaces text or cannot be JSON."""
    changed = dict(arguments)
    for edit in edits:
        name, equals, value = edit.partition("=")
        if not (name and equals):
            raise CommandRefused(f"An edit is NAME=VALUE, such as amount=50, not {edit!r:.60}.")
        try:
            changed[name] = value if isinstance(arguments.get(name), str) else json.loads(value)
        except (ValueError, RecursionError):
            changed[name] = value
    return changed


@click.command()
@agent_argument
@click.argument("text")
@click.option("--run-id", metavar="RUN", help="With the same id, a second delivery starts nothing.")
@click.option("--context", metavar="TEXT", help="Trusted text from the application, for this run.")
@principal
@json_option
def run(spec: str, text: str, run_id: str | None, context: str | None, who: Principal, as_json: bool) -> None:
    """Start a run.

    It goes on until it ends or waits for a person. The exit status is 0 if it completed, 3 if it waits, and 1 for
    any other ending.
    """
    _act(spec, None, as_json, lambda agent: agent.run(text, run_id, who, context), stored=False)


@click.command()
@agent_argument
@run_argument
@approval_argument
@click.option("--set", "edits", metavar="NAME=VALUE", multiple=True, help="Change an argument first. Repeatable.")
@click.option("--arguments", metavar="JSON", help="Replace all the arguments first.")
@staff
@json_option
def approve(
    spec: str, run_id: str, approval_id: str, edits: Sequence[str], arguments: str | None, who: Principal, as_json: bool
) -> None:
    """Grant an approval, and carry on.

    An edited call is validated and judged afresh.
    """
    if edits and arguments is not None:
        raise click.UsageError("Give --set or --arguments, not both.")
    whole = None if arguments is None else _json("--arguments", arguments)
    if arguments is not None and not isinstance(whole, dict):
        raise click.UsageError("--arguments takes a JSON object, such as '{\"amount\": 50}'.")

    def command(agent: Agent) -> Run:
        changed = edited(_asked_for(agent.get(run_id, who), approval_id), edits) if edits else whole
        return agent.approve(run_id, approval_id, who, arguments=changed)

    _act(spec, run_id, as_json, command)


def _asked_for(run: Run, approval_id: str) -> Mapping[str, Any]:
    # An answered approval counts too, so that the command is safe to deliver twice.
    for approval in [*run.approvals, *(approval_of(run.id, each) for each in run.state.approvals.values())]:
        if approval.id == approval_id:
            return approval.arguments
    raise CommandRefused(f"Run {run.id} waits for no approval {approval_id!r:.80}.")


@click.command()
@agent_argument
@run_argument
@approval_argument
@click.option("--reason", metavar="TEXT", help="The model is told this.")
@staff
@json_option
def deny(spec: str, run_id: str, approval_id: str, reason: str | None, who: Principal, as_json: bool) -> None:
    """Refuse an approval, and carry on."""
    _act(
        spec, run_id, as_json, lambda agent: agent.deny(run_id, approval_id, who, reason), aims=("completed", "blocked")
    )


@click.command()
@agent_argument
@run_argument
@click.argument("text")
@message_option
@anyone
@json_option
def reply(spec: str, run_id: str, text: str, message_id: str | None, who: Principal | None, as_json: bool) -> None:
    """Pass on the user's next message."""
    _act(spec, run_id, as_json, lambda agent: agent.reply(run_id, text, message_id, who))


@click.command()
@agent_argument
@run_argument
@click.argument("write_id", metavar="WRITE")
@click.option("--happened", is_flag=True, help="The service shows it.")
@click.option("--did-not-happen", is_flag=True, help="The service shows that it did not.")
@click.option("--result", metavar="JSON", help="With --happened: its receipt, for the model.")
@staff
@json_option
def reconcile(
    spec: str,
    run_id: str,
    write_id: str,
    happened: bool,
    did_not_happen: bool,
    result: str | None,
    who: Principal,
    as_json: bool,
) -> None:
    """Say whether an unknown write happened, and carry on."""
    if happened == did_not_happen:
        raise click.UsageError("Check with the service, then give either --happened or --did-not-happen.")
    if result is not None and not happened:
        raise click.UsageError("A write that did not happen has no --result.")
    receipt = None if result is None else _json("--result", result)
    _act(spec, run_id, as_json, lambda agent: agent.reconcile(run_id, write_id, happened, who, receipt))


@click.command()
@agent_argument
@run_argument
@anyone
@json_option
def resume(spec: str, run_id: str, who: Principal | None, as_json: bool) -> None:
    """Go on with a run after a crash or an outage."""
    _act(spec, run_id, as_json, lambda agent: agent.resume(run_id, who))


@click.command()
@agent_argument
@run_argument
@anyone
@json_option
def cancel(spec: str, run_id: str, who: Principal | None, as_json: bool) -> None:
    """Stop a run. A write in flight ends first."""
    _act(spec, run_id, as_json, lambda agent: agent.cancel(run_id, who), aims=("cancelled",))


@click.command()
@agent_argument
@run_argument
@click.option("--turn", type=int, required=True, help="The model's reply to start just before, counted from 1.")
@click.option("--fork-id", metavar="ID", help="The id of the copy.")
@anyone
@json_option
def fork(spec: str, run_id: str, turn: int, fork_id: str | None, who: Principal | None, as_json: bool) -> None:
    """Run a copy from an earlier turn.

    The copy inherits no approval and repeats no write.
    """
    _act(spec, run_id, as_json, lambda agent: agent.fork(run_id, turn, fork_id, who))


@click.command()
@agent_argument
@run_argument
@click.option("--note", default="", metavar="TEXT", help="What was done about it.")
@staff
@json_option
def close(spec: str, run_id: str, note: str, who: Principal, as_json: bool) -> None:
    """Mark an escalation as dealt with."""
    _act(spec, run_id, as_json, lambda agent: agent.close(run_id, who, note), aims=("escalated", "budget_exceeded"))


@click.command("hand-back")
@agent_argument
@run_argument
@click.argument("note")
@message_option
@staff
@json_option
def hand_back(spec: str, run_id: str, note: str, message_id: str | None, who: Principal, as_json: bool) -> None:
    """Return an escalation to the agent, with a note."""
    _act(spec, run_id, as_json, lambda agent: agent.hand_back(run_id, note, who, message_id))
