"""Commands that describe an agent without running it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...core.data.visible import visible
from .outputs import DIAGRAMS, OUTPUT_FILE, format_of, write

if TYPE_CHECKING:
    from ...core.chores import Disturbance
    from ...review.policy import Policy

_REPORTS = {".html": "html", ".htm": "html", ".md": "markdown", ".markdown": "markdown", ".json": "snapshot"}
_COLOURS = {"high": "red", "looser": "red", "medium": "yellow", "undecidable": "yellow", "tighter": "green"}
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@click.argument("spec", metavar="AGENT")
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="A report (.html or .md), or a snapshot (.json).")
@click.option("--runs", is_flag=True, help="Count the edges and endings of the runs in the agent's own store.")
@click.option("--store", metavar="FILE|URL", help="Count those in this SQLite file or Postgres database.")
@click.option("--recording", type=click.Path(exists=True, dir_okay=False), help="Count those of a replay of this.")
def review(spec: str, output: Path, runs: bool, store: str | None, recording: str | None) -> None:
    """Write the policy report for people who sign an agent off, or the snapshot that `diff` compares with."""
    from ...review import report
    from ...review.policy import policy_of, snapshot
    from ...review.themes import stored_runs
    from .loading import load, load_agent, on_store

    format, counted = format_of(output, _REPORTS), runs or store is not None
    if recording and counted:
        raise click.UsageError("Count either stored runs or a recording, not both.")
    if format == "snapshot":
        if recording or counted:
            raise click.UsageError("A snapshot holds the policy alone. Runs are counted in .html and .md reports.")
        write(output, snapshot(policy_of(load(spec))).encode())
        return
    agent, traffic = load_agent(spec), None
    policy = policy_of(agent)
    if recording:
        from ...review.simulation import simulate

        traffic = report.traffic_of(simulate(agent, recording))
    elif counted:
        traffic = report.traffic_of(stored_runs(agent if store is None else on_store(agent, store)))
    write(output, (report.html_report if format == "html" else report.markdown_report)(policy, traffic).encode())


@click.command()
@click.argument("spec", metavar="AGENT")
@click.option(
    "--fail-on",
    type=click.Choice(["high", "medium", "low"]),
    default="high",
    show_default=True,
    help="Exit with 1 on a finding of this severity or worse.",
)
@_JSON
def check(spec: str, fail_on: str, as_json: bool) -> None:
    """List the findings of the policy report, for CI. AGENT may also name a graph."""
    from ...review.findings import SEVERITIES, findings
    from ...review.policy import policy_of
    from ...review.table import unread
    from ...review.words import count, listed
    from ...review.worst_case import worst_case
    from .loading import load

    policy = policy_of(load(spec), unread)
    found = findings(policy, worst_case(policy))
    failing = sum(SEVERITIES.index(each.severity) <= SEVERITIES.index(fail_on) for each in found)
    if as_json:
        click.echo(json.dumps({"agent": policy.name, "ok": not failing, "findings": [*map(asdict, found)]}, indent=2))
    else:
        for each in found:
            _say(each.severity, 8, each.message, listed(each.subjects), *each.details, each.advice)
        summary = f"{policy.name}: {count(len(found), 'finding')}, {failing} of severity {fail_on} or worse."
        click.echo(visible(summary, keep=""))
    sys.exit(1 if failing else 0)


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Draw the changed edges in a .svg, .png, .dot or .mmd file.")
@click.option("--runs", is_flag=True, help="Say how deploying NEW would disturb the open runs in its own store.")
@click.option("--store", metavar="FILE|URL", help="Say that of the runs in this SQLite file or Postgres database.")
@_JSON
def diff(old: str, new: str, output: Path | None, runs: bool, store: str | None, as_json: bool) -> None:
    """Say what changed in a policy. Exits with 1 if anything is looser or undecidable.

    OLD and NEW are each an agent, or a snapshot that `interlock review AGENT -o FILE.json` wrote.
    """
    from ...review import diff as differences

    format = output and format_of(output, DIAGRAMS)
    before, after = _policy(old), _policy(new)
    changes = differences.diff(before, after)
    safe = all(each.verdict == "tighter" for each in changes)
    disturbed = _disturbance(after, store) if runs or store is not None else None
    examples = [] if safe else differences.examples(before, after)
    if as_json:
        found = {"ok": safe, "changes": [*map(asdict, changes)], "examples": [*map(asdict, examples)]}
        click.echo(json.dumps(found | ({"runs": asdict(disturbed)} if disturbed else {}), indent=2))
    else:
        for each in changes:
            _say(each.verdict, 13, each.sentence)
        if not changes:
            click.echo("No change.")
        for example in examples:
            click.echo()
            _say("now possible", 13, *(f"{n}. {line}" for n, line in enumerate(example.story, 1)), example.before)
        if disturbed:
            click.echo()
            _say("open runs", 13, *_disturbed_lines(disturbed))
    if output and format:
        _draw_changes(before, after, output, format)
    sys.exit(0 if safe else 1)


def _disturbance(new: Policy, store: str | None) -> Disturbance:
    from ...core.agent import Agent
    from ...core.chores import disturbance
    from ...core.tasks.drivers import drive
    from .loading import is_stored, on_store

    if new.definition is None:
        raise click.UsageError("Open runs are judged by the agent that would be deployed, so NEW must name an agent.")
    agent: Agent = Agent(new.definition)
    if store is None and not is_stored(agent):
        raise click.UsageError("NEW keeps its runs in Memory(), so it has none. Name a store with --store.")
    return drive(disturbance((agent if store is None else on_store(agent, store)).definition))


def _disturbed_lines(found: Disturbance) -> Iterator[str]:
    from ...review.words import count, listed

    disturbed = len(found.asked_again) + len(found.refused)
    yield f"Deploying this would disturb {disturbed:,} of {count(found.open_runs, 'open run')}."
    for ids, what in (
        (found.asked_again, "would have a waiting approval voided, and asked for again"),
        (found.refused, "could not go on under the new agent"),
    ):
        if ids:
            yield f"{len(ids):,} {what}: {listed(ids, most=6)}."


def _draw_changes(old: Policy, new: Policy, output: Path, format: str) -> None:
    """A sub-agent whose edges changed gets a file of its own, beside the agent's."""
    from ...review.diagram import changed_flow, render
    from ...review.diff import changed_edges

    earlier = dict(old.family())
    for path, now in new.family():
        if (was := earlier.get(path)) and (not path or (was.graph.rows, was.flow) != (now.graph.rows, now.flow)):
            stem = ".".join([output.stem, *(re.sub(r"[^\w-]", "_", name) for name in path)])
            flows = was.flow and now.flow and changed_flow(was.flow.outline, now.flow.outline)
            write(output.with_stem(stem), render(flows or changed_edges(was.graph, now.graph), format))


def _policy(spec: str) -> Policy:
    from ...core.fingerprint.source import is_installed, is_shipped
    from ...review.policy import policy_of, read_snapshot
    from .loading import load

    if spec.lower().endswith(".json") or (Path(spec).is_file() and not spec.endswith(".py")):
        return read_snapshot(Path(spec))
    # Two versions of an application have modules of the same names, and each version must import its own.
    modules, path = set(sys.modules), list(sys.path)
    try:
        return policy_of(load(spec))
    finally:
        sys.path[:] = path
        for name in set(sys.modules) - modules:
            if not (is_installed(name) or is_shipped(sys.modules[name])):
                del sys.modules[name]


def _say(label: str, width: int, *lines: str) -> None:
    text = f"\n{' ' * width}".join(visible(line, keep="") for line in lines if line)
    click.echo(click.style(label.ljust(width), fg=_COLOURS.get(label), bold=True) + text)
