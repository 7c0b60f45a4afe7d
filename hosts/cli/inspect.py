"""The commands that read stored runs."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from ...core.agent import Agent
from ...core.budget import amount
from ...core.conversation.model import Prompt
from ...core.errors import DamagedJournal, NotPermitted, RunNotFound
from ...core.graph.statuses import RunStatus
from ...core.principal import Principal
from ...core.runs.access import is_customer
from ...core.runs.run import Run
from ...core.storage import Header
from ...review.passes import passes, path_json
from ...review.themes import by_theme, stored_runs
from .loading import load_stored
from .options import agent_argument, anyone, json_option, run_argument
from .telling import BRIEF, ending, flow_lines, lines_of, print_next_step, spelled
from .terminal import Line, count, print_json, print_lines, print_table, say, when

_WAIT_FIELDS = ("kind", "id", "text", "scope", "commands", "deadline", "form")


@click.command()
@agent_argument
@click.option("--status", metavar="STATUS", help="Only runs with this status.")
@click.option("--waiting", is_flag=True, help="Only runs that wait for a person.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True, help="The most to list.")
@anyone
@json_option
def runs(spec: str, status: RunStatus | None, waiting: bool, limit: int, who: Principal | None, as_json: bool) -> None:
    """List an agent's runs, latest first."""
    agent = load_stored(spec)
    found = agent.runs(status, waiting=waiting, by=who, limit=limit + 1)
    if as_json:
        print_json([asdict(each) | ({"stage": _stage(agent, each)} if agent.flow else {}) for each in found[:limit]])
    elif found:
        print_table([_row(agent, each) for each in found[:limit]])
    else:
        say("No runs match." if status or waiting or who else "There are no runs.")
    if len(found) > limit:
        click.echo("There are more. Raise --limit to list them.", err=True)


def _row(agent: Agent, header: Header) -> dict[str, str]:
    row = {"run": header.id, "status": ending(header.status, header.reason)}
    if agent.flow:
        row |= {"stage": _stage(agent, header) or "-", "until": "-" if header.due is None else when(header.due)}
    whose = f"{header.tenant}/{header.principal}" if header.tenant else header.principal
    return row | {"for": whose, "updated": when(header.updated)}


def _stage(agent: Agent, header: Header) -> str | None:
    try:
        return agent.get(header.id).stage
    except (DamagedJournal, RunNotFound):  # the listing still shows it, and `show` says what is wrong
        return None


@click.command()
@agent_argument
@run_argument
@click.option("--turn", type=int, help="Print what the model was sent for this reply, counted from 1.")
@click.option("--full", is_flag=True, help="Do not cut long results, or a long path.")
@anyone
@json_option
def show(spec: str, run_id: str, turn: int | None, full: bool, who: Principal | None, as_json: bool) -> None:
    """Show one run, pass by pass."""
    agent = load_stored(spec)
    run = agent.get(run_id, who)
    if turn is not None:
        if is_customer(who, run.principal):
            raise NotPermitted("What the model was sent holds reviewers' words, so the run's customer is not shown it.")
        prompt = agent.prompt(run_id, turn, who)
        return print_json(_prompt_json(prompt)) if as_json else print_lines([*_prompt_lines(prompt)])
    if as_json:
        told = passes(run, is_customer(who, run.principal))
        waits = [{name: getattr(each, name) for name in _WAIT_FIELDS} for each in run.waits]
        return print_json(
            {**run.as_json(), "path": path_json(run), "waits": waits, "passes": [asdict(each) for each in told]}
        )
    print_lines([*_heading(run), *flow_lines(run, full), *lines_of(run, None if full else BRIEF, who)])
    return print_next_step(spec, run)


def _heading(run: Run) -> Iterator[Line]:
    usage, tenant = run.usage, f" of {run.principal.tenant}" if run.principal.tenant else ""
    spent = [amount(name, getattr(usage, name)) for name in ("turns", "calls", "tokens", "seconds")]
    yield Line("run", f"{run.id}, for {run.principal.id}{tenant}, begun {when(run.state.started.at)}")
    yield Line("used", ", ".join([*spent, amount("usd", usage.usd)] if usage.usd else spent))


def _prompt_json(prompt: Prompt) -> dict[str, Any]:
    messages = [{name: value for name, value in asdict(each).items() if name != "cache"} for each in prompt.messages]
    return {"system": prompt.system, "tools": [asdict(each) for each in prompt.tools], "messages": messages}


def _prompt_lines(prompt: Prompt) -> Iterator[Line]:
    for text in prompt.system:
        yield Line("system", text, "magenta", prose=True)
    for tool in prompt.tools:
        yield Line("tool", f"{tool.name}: {tool.description}\n{spelled(tool.parameters)}", "magenta", prose=True)
    for message in prompt.messages:
        if message.text or message.role == "result":
            label = "error" if message.is_error else message.role
            yield Line(label, f"{message.call_id}: " * bool(message.call_id) + message.text, "cyan", prose=True)
        for attached in message.attachments:
            yield Line("attached", f"{attached.name} ({attached.media_type})".strip(), "cyan")
        for call in message.calls:
            yield Line("call", f"{call.id}: {call.tool} {call.arguments}", "blue")


@click.command()
@agent_argument
@json_option
def themes(spec: str, as_json: bool) -> None:
    """Report a support desk's tickets by theme."""
    found = by_theme(stored_runs(load_stored(spec)))
    if as_json:
        rates = ("resolution_rate", "escalation_rate", "recontact_rate")
        return print_json([asdict(each) | {name: getattr(each, name) for name in rates} for each in found])
    if not found:
        return say("There are no runs.")
    print_table(
        [
            {
                "theme": each.theme,
                "tickets": each.tickets,
                "resolved": _share(each.resolved, each.resolution_rate),
                "answered": _share(each.answered, each.answered / each.tickets),
                "escalated": _share(each.escalated, each.escalation_rate),
                "back in 72 h": _share(each.recontacted, each.recontact_rate),
            }
            for each in found
        ]
    )
    total = count(sum(each.tickets for each in found), "ticket")
    return say(f"\n{total}. Resolved means verified; answered rests on the model's word.")


def _share(number: int, rate: float | None) -> str:
    return "-" if rate is None else f"{number} ({rate:.0%})"
