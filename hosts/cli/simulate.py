"""`interlock simulate`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import tee
from typing import BinaryIO

import click

from ...core.data.visible import visible
from ...review import simulation
from ...review.simulation.recordings import read_past, recordings_of
from ...review.simulation.stored import History
from .loading import load_agent, load_stored, on_store
from .terminal import count

_MAX_BAD_LINES = 20


@click.command()
@click.argument("spec", metavar="AGENT")
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--store", metavar="FILE|URL", help="Read the runs in this SQLite file or Postgres database.")
@click.option("--replay", is_flag=True, help="Replay stored runs through the graph, as logs are.")
@click.option("--jsonl", is_flag=True, help="Print one line of JSON a run, in place of the summary.")
@click.option("--against", metavar="OTHER", help="Also show what changes from the agent OTHER to AGENT.")
@click.option("--live", is_flag=True, help="Have the agent's own model answer each ticket, at its usual cost.")
@click.option("--fixtures", type=click.Path(exists=True, dir_okay=False), help="With --live: answers to reads.")
@click.option("--principal", default="user", metavar="ID", help="Whom logged runs are for, with every scope needed.")
def simulate(
    spec: str,
    file: BinaryIO | None,
    store: str | None,
    replay: bool,
    jsonl: bool,
    against: str | None,
    live: bool,
    fixtures: str | None,
    principal: str,
) -> None:
    """Show what an agent's policy and guards would have done to past runs. No tool is run.

    With no FILE, or one from `interlock export`, each stored call is judged again as things stood at the time.

    Any other FILE is replayed, with each ask taken as granted. It is JSON Lines, gzipped or not, or - for standard
    input. Each line has "messages" as a model's API logs them, or is a trace from OpenTelemetry, LangSmith or Langfuse.
    """
    if fixtures and not live:
        raise click.UsageError("--fixtures goes with --live. A replay takes its results from the recording.")
    if against and live:
        raise click.UsageError("--against compares verdicts on the same calls, so it cannot go with --live.")
    if file and store:
        raise click.UsageError("Give either a FILE or --store, not both.")
    if live and not file:
        raise click.UsageError("--live takes a FILE of tickets.")
    agent = load_agent(spec) if file or store else load_stored(spec)
    other, report = load_agent(against) if against else None, _Report(jsonl)

    with _progress(file) if file else nullcontext() as watched:
        if watched:
            name, past = file and file.name, read_past(watched, report.skip)
        else:
            name = f"The store of the agent {agent.name}"
            past = History.of_store((on_store(agent, store) if store else agent).definition, report.skip)
        if isinstance(past, History) and not (replay or live):
            runs, earlier = simulation.rejudge(agent, past), other and simulation.rejudge(other, past)
        else:
            recordings, earlier = report.counting(recordings_of(past)), None
            if other:
                recordings, copies = tee(recordings)
                earlier = simulation.simulate(other, copies, principal)
            if live:
                runs = simulation.simulate_live(agent, recordings, fixtures, principal)
            else:
                runs = simulation.simulate(agent, recordings, principal)
        for run in runs:
            report.add(run, next(earlier) if earlier else None)

    summary = report.summary
    if not (summary.runs or report.bad_lines):
        raise simulation.BadRecording(f"{name} holds no runs.")
    if summary.runs and not jsonl:
        report.print(f"From {visible(against)} to {visible(spec)}" if against else None, live)
    if summary.runs and not summary.judged and not live:
        cause = "every run stops before its first call" if report.recorded_calls else "no tool call was found in it"
        cause = "each of its calls is invalid or unknown" if summary.verdicts else cause
        raise simulation.BadRecording(f"{name} says nothing about the policy: {cause}.")
    if report.bad_lines:
        sys.exit(2)


class _Report:
    def __init__(self, jsonl: bool) -> None:
        self._jsonl = jsonl
        self.summary = simulation.Summary()
        self._difference, self._changes = simulation.Difference(), simulation.Changes()
        self.bad_lines = self.recorded_calls = 0

    def counting(self, recordings: Iterator[simulation.Recording]) -> Iterator[simulation.Recording]:
        for recording in recordings:
            self.recorded_calls += len(recording.calls)
            yield recording

    def skip(self, error: simulation.BadRecording) -> None:
        self.bad_lines += 1
        if self.bad_lines == _MAX_BAD_LINES:
            raise simulation.BadRecording(f"{error} Giving up after {self.bad_lines} bad lines.")
        click.echo(f"Error: {visible(str(error))}", err=True)

    def add(self, run: simulation.Simulated, before: simulation.Simulated | None) -> None:
        self.summary.add(run)
        self._changes.add(run)
        line = run.as_json()
        if before:
            self._difference.add(before, run)
            line["against"] = before.as_json()
        if self._jsonl:
            sys.stdout.write(json.dumps(line) + "\n")

    def print(self, against: str | None, live: bool) -> None:
        click.echo(self.summary)
        if not self.summary.is_replay:
            click.echo(f"\n{self._changes}")
        elif self.summary.endings["escalated", "loop_detected"] and not live:
            click.echo("\nA recorded model never saw the loop detector's warning. A live one may heed it, and finish.")
        if others := self._changes.other_courses:
            click.echo(f"\nThe graph, its budget or the flow has changed since {count(others, 'run')}.")
            click.echo("Only their calls were judged. To see how they would go now, add --replay.")
        if against:
            click.echo(f"\n{against}\n{self._difference}")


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
