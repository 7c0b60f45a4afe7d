"""The commands that start or move one run."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import fields, replace
from typing import Any

import click

from ...core.agent import Agent
from ...core.commands import (
    Approve,
    Cancel,
    Close,
    Command,
    Deny,
    Fork,
    HandBack,
    Reconcile,
    Reply,
    Resume,
    Signal,
    Start,
)
from ...core.commands.signals import MAX_PAYLOAD_CHARS
from ...core.errors import CommandRefused, DefinitionError, RunNotFound, log
from ...core.graph.statuses import ENDINGS, PAUSES
from ...core.journal.events import ApprovalRequested
from ...core.principal import ANONYMOUS, PartlyKnown, Principal, new_id
from ...core.runs.run import Run, without_look_ups
from ..typed import assignments, edited, read_json, read_value
from .loading import is_stored, load_agent, load_stored
from .options import agent_argument, anyone, json_option, person, principal, run_argument, staff
from .telling import added, lines_of, print_next_step
from .terminal import Line, print_json, print_lines, say

# The statuses with which a command has done its job, where that is not just `completed`.
_AIMS: dict[str, Sequence[str]] = {Deny.name: ("completed", "blocked"), Cancel.name: ENDINGS, Close.name: ENDINGS}

approval_argument = click.argument("approval_id", metavar="APPROVAL")
message_option = click.option("--message-id", metavar="ID", help="With the same id, a second delivery does nothing.")


def _carry_out(spec: str, as_json: bool, make: Command | Callable[[Agent], Command]) -> None:
    """Give a command, print what it added to its run, and exit by how the run stopped."""
    agent = load_agent(spec) if isinstance(make, Start) else load_stored(spec)
    command = make if isinstance(make, Command) else make(agent)
    viewer, before = None if command.by == ANONYMOUS else command.by, None
    if not isinstance(command, Start):
        with suppress(RunNotFound):  # the command itself says so, if it needs a run
            before = agent.get(command.source if isinstance(command, Fork) else command.run_id)
    if before and command.by:
        command = replace(command, by=acting_on(before, command.by))
    with redirect_stdout(sys.stderr):  # what a tool prints is not ours
        result = agent.give(command)
    if viewer and viewer.id == result.principal.id:  # a start gives the run as the application sees it
        result = without_look_ups(result)
    if as_json:
        print_json(result.as_json())
    else:
        old = lines_of(before, viewer=viewer) if before else []
        print_lines([Line("run", result.id), *added(old, lines_of(result, viewer=viewer))])
        if is_stored(agent):
            print_next_step(spec, result)
        elif result.status in PAUSES:
            say("\nThis run is kept in Memory(), so it ends here. Use interlock chat, or a SQLite checkpointer.")
    sys.exit(exit_status(result, _AIMS.get(command.name, ("completed",))))


def acting_on(run: Run, who: Principal) -> Principal:
    """With no --scope, a run's own principal keeps the run's scopes. With it, they are warned of any that it loses."""
    if not who.scopes:
        return PartlyKnown.of(who)
    if who.id == run.principal.id and (lost := sorted({*run.principal.scopes} - {*who.scopes})):
        log.warning("--scope leaves out %s, which run %s loses with this command.", ", ".join(lost), run.id)
    return who


def exit_status(run: Run, aims: Sequence[str] = ("completed",)) -> int:
    return 0 if run.status in aims else 3 if run.status in (*PAUSES, "running") else 1


def _json(option: str, text: str) -> Any:
    try:
        return read_json(text)
    except DefinitionError as error:
        raise click.UsageError(f"{option} takes JSON. {error}") from None


@click.command()
@agent_argument
@click.argument("text")
@click.option("--run-id", metavar="RUN", help="With the same id, a second delivery starts nothing.")
@click.option("--context", metavar="TEXT", help="Trusted text from the application, for this run.")
@principal
@json_option
def run(spec: str, text: str, run_id: str | None, context: str | None, who: Principal, as_json: bool) -> None:
    """Start a run.

    It goes on until it ends or waits. The exit status is 0 if it completed, 3 if it waits, and 1 for
    any other ending.
    """
    _carry_out(spec, as_json, Start(run_id=new_id() if run_id is None else run_id, text=text, by=who, context=context))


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

    def command(agent: Agent) -> Command:
        changed = edited(_asked_for(agent.get(run_id, who), approval_id), edits) if edits else whole
        return Approve(run_id=run_id, wait_id=approval_id, by=who, arguments=changed)

    _carry_out(spec, as_json, command)


def _asked_for(run: Run, approval_id: str) -> Mapping[str, Any]:
    # An answered approval counts too, so that the command is safe to deliver twice.
    asked = {each.id: each.arguments for each in run.events if isinstance(each, ApprovalRequested)}
    asked |= {each.id: each.arguments for each in run.approvals}
    if approval_id in asked:
        return asked[approval_id]
    raise CommandRefused(f"Run {run.id} waits for no approval {approval_id!r:.80}.")


@click.command()
@agent_argument
@run_argument
@approval_argument
@click.option("--reason", metavar="TEXT", help="The model is told this, and may repeat it to the user.")
@staff
@json_option
def deny(spec: str, run_id: str, approval_id: str, reason: str | None, who: Principal, as_json: bool) -> None:
    """Refuse an approval, and carry on."""
    _carry_out(spec, as_json, Deny(run_id=run_id, wait_id=approval_id, by=who, reason=reason))


@click.command()
@agent_argument
@run_argument
@click.argument("text")
@message_option
@anyone
@json_option
def reply(spec: str, run_id: str, text: str, message_id: str | None, who: Principal | None, as_json: bool) -> None:
    """Pass on the user's next message."""
    _carry_out(spec, as_json, Reply(run_id=run_id, text=text, message_id=message_id, by=who))


@click.command()
@agent_argument
@run_argument
@click.argument("event")
@click.argument("payload", required=False)
@click.option("--event-id", metavar="ID", help="With the same id, a second delivery does nothing.")
@click.option("--wait-id", metavar="ID", help="Refuse a decision unless the run still has this wait open.")
@person("Who decides. An event needs nobody, or someone with the signal scope.")
@json_option
def signal(
    spec: str,
    run_id: str,
    event: str,
    payload: str | None,
    event_id: str | None,
    wait_id: str | None,
    who: Principal | None,
    as_json: bool,
) -> None:
    """Send an event to a run, or give a decision.

    PAYLOAD is JSON, or - to read it from standard input. A decision's EVENT is the name of its stage.
    """
    if payload == "-":
        payload = sys.stdin.read(MAX_PAYLOAD_CHARS + 1)
    if payload and len(payload) > MAX_PAYLOAD_CHARS:
        raise DefinitionError(f"PAYLOAD is over the limit of {MAX_PAYLOAD_CHARS:,} characters.")
    value = None if payload is None else _json("PAYLOAD", payload)
    _carry_out(
        spec, as_json, Signal(run_id=run_id, event=event, payload=value, event_id=event_id, wait_id=wait_id, by=who)
    )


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
    _carry_out(spec, as_json, Reconcile(run_id=run_id, wait_id=write_id, happened=happened, by=who, result=receipt))


@click.command()
@agent_argument
@run_argument
@anyone
@json_option
def resume(spec: str, run_id: str, who: Principal | None, as_json: bool) -> None:
    """Go on with a run after a crash or an outage."""
    _carry_out(spec, as_json, Resume(run_id=run_id, by=who))


@click.command()
@agent_argument
@run_argument
@anyone
@json_option
def cancel(spec: str, run_id: str, who: Principal | None, as_json: bool) -> None:
    """Stop a run. A write in flight ends first."""
    _carry_out(spec, as_json, Cancel(run_id=run_id, by=who))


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
    _carry_out(spec, as_json, Fork(run_id=fork_id or new_id(), source=run_id, turn=turn, by=who))


@click.command()
@agent_argument
@run_argument
@click.option("--note", default="", metavar="TEXT", help="What was done about it.")
@staff
@json_option
def close(spec: str, run_id: str, note: str, who: Principal, as_json: bool) -> None:
    """Mark an escalated or half-done run as dealt with."""
    _carry_out(spec, as_json, Close(run_id=run_id, by=who, note=note))


@click.command("hand-back")
@agent_argument
@run_argument
@click.argument("note")
@message_option
@staff
@json_option
def hand_back(spec: str, run_id: str, note: str, message_id: str | None, who: Principal, as_json: bool) -> None:
    """Return an escalation to the agent, with a note.

    The model is told the note, and may repeat it to the user.
    """
    _carry_out(spec, as_json, HandBack(run_id=run_id, note=note, by=who, message_id=message_id))


@click.command()
@agent_argument
@click.argument("kind", metavar="COMMAND")
@run_argument
@click.argument("pairs", metavar="[FIELD=VALUE]...", nargs=-1)
@anyone
@json_option
def give(spec: str, kind: str, run_id: str, pairs: Sequence[str], who: Principal | None, as_json: bool) -> None:
    """Give any command by its name, such as answer.

    A VALUE is read as JSON, unless its field takes text or it is not JSON.
    """

    def command(agent: Agent) -> Command:
        """This runs once the agent is loaded, since its module may define commands."""
        name, typed = kind.replace("-", "_"), assignments(pairs)
        if reserved := [each for each in typed if each in ("command", "run_id", "by")]:
            raise click.UsageError(f"{reserved[0]} is no FIELD. It comes from COMMAND, RUN or --as.")
        known = fields(Command.kinds.get(name, Command))
        texts = [each.name for each in known if each.type in (str, str | None, "str", "str | None")]
        values = {field: read_value(field, text, field in texts) for field, text in typed.items()}
        return Command.from_json({**values, "command": name, "run_id": run_id, **({"by": who} if who else {})})

    _carry_out(spec, as_json, command)
