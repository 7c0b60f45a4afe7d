"""`interlock simulate`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import tee
from typing import BinaryIO

import click

from ...core.data.visible import visible

_MAX_BAD_LINES = 20


@click.command()
@click.argument("spec", metavar="AGENT")
@click.argument("file", type=click.File("rb"))
@click.option("--jsonl", is_flag=True, help="Print one line of JSON a run, in place of the summary.")
@click.option("--against", metavar="OTHER", help="Also show what changes from the agent OTHER to AGENT.")
@click.option("--live", is_flag=True, help="Have the agent's own model answer each ticket, at its usual cost.")
@click.option("--fixtures", type=click.Path(exists=True, dir_okay=False), help="With --live: answers to reads.")
@click.option("--principal", default="user", metavar="ID", help="Whom the runs are for. They get every scope needed.")
def simulate(
    spec: str, file: BinaryIO, jsonl: bool, against: str | None, live: bool, fixtures: str | None, principal: str
) -> None:
    """Show what an agent's policy and guards would have done to past runs.

    FILE is JSON Lines, gzipped or not, or - for standard input. Each line has "id", "messages" as a model's
    API, LangChain or OpenTelemetry logs them, and optionally "error_call_ids". No tool is run, and an ask is taken
    as granted.
    """
    from ...review import simulation
    from .loading import load_agent

    if fixtures and not live:
        raise click.UsageError("--fixtures goes with --live. A replay takes its results from the recording.")
    if against and live:
        raise click.UsageError("--against compares verdicts on the same calls, so it cannot go with --live.")
    agent, other = load_agent(spec), load_agent(against) if against else None
    summary, difference, bad_lines = simulation.Summary(), simulation.Difference(), 0

    recorded_calls = 0

    def counting(recordings: Iterator[simulation.Recording]) -> Iterator[simulation.Recording]:
        nonlocal recorded_calls
        for recording in recordings:
            recorded_calls += len(recording.calls)
            yield recording

    def skip(error: simulation.BadRecording) -> None:
        nonlocal bad_lines
        bad_lines += 1
        if bad_lines == _MAX_BAD_LINES:
            raise simulation.BadRecording(f"{error} Giving up after {bad_lines} bad lines.")
        click.echo(f"Error: {visible(str(error))}", err=True)

    with _progress(file) as watched:
        recordings, earlier = counting(simulation.read_recordings(watched, skip)), None
        if other:
            recordings, copies = tee(recordings)
            earlier = simulation.simulate(other, copies, principal)
        if live:
            runs = simulation.simulate_live(agent, recordings, simulation.Fixtures(fixtures or ()), principal)
        else:
            runs = simulation.simulate(agent, recordings, principal)
        for run in runs:
            summary.add(run)
            line = run.as_json()
            if earlier:
                difference.add(before := next(earlier), run)
                line["against"] = before.as_json()
            if jsonl:
                sys.stdout.write(json.dumps(line) + "\n")
    if not (summary.runs or bad_lines):
        raise simulation.BadRecording(f"{file.name} holds no runs.")
    if summary.runs and not jsonl:
        click.echo(summary)
        if summary.endings["escalated", "loop_detected"] and not live:
            click.echo("\nA recorded model never saw the loop detector's warning. A live one may heed it, and finish.")
        if against:
            click.echo(f"\nFrom {visible(against)} to {visible(spec)}\n{difference}")
    if summary.runs and not summary.verdicts and not live:
        cause = "every run stops before its first call" if recorded_calls else "no tool call was found in it"
        raise simulation.BadRecording(f"{file.name} says nothing about the policy: {cause}.")
    if bad_lines:
        sys.exit(2)


@contextmanager
def _progress(file: BinaryIO) -> Iterator[BinaryIO]:
    """The file, with a bar on a terminal that shows how much of it has been read."""
    if not (sys.stderr.isatty() and file.seekable()):
        yield file
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield bar.wrap_file(file, os.fstat(file.fileno()).st_size, description="Simulating")
