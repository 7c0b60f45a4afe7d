"""The `draw` command."""

from pathlib import Path

import click

from .outputs import DIAGRAMS, OUTPUT_FILE, format_of, write


@click.command()
@click.argument("spec", metavar="AGENT")
@click.option(
    "-o", "--output", type=OUTPUT_FILE, required=True, help="A file ending in .svg, .png, .dot or .mmd (Mermaid)."
)
@click.option("--loop", is_flag=True, help="Draw the loop that runs each turn.")
@click.option("--run", "run_id", metavar="RUN", help="Mark the path that this run took, and where it stands.")
@click.option("--runs", is_flag=True, help="Count the stored runs on each edge, and where they wait or dropped out.")
@click.option("--store", metavar="FILE|URL", help="Count, or find --run, in this SQLite file or Postgres database.")
@click.option("--recording", type=click.Path(exists=True, dir_okay=False), help="Count those that `export` wrote here.")
def draw(
    spec: str, output: Path, loop: bool, run_id: str | None, runs: bool, store: str | None, recording: str | None
) -> None:
    """Draw an agent's flow, or its tools if it has none. AGENT may also name a flow or a graph."""
    from ...review import diagram
    from .loading import load_agent, load_any, load_stored, on_store

    format, has_run = format_of(output, DIAGRAMS), run_id is not None
    if (has_run and runs) or (recording and (has_run or runs or store is not None)):
        raise click.UsageError("Mark one thing: a run, the stored runs, or a recording.")
    if has_run or runs or store is not None:
        agent = load_stored(spec) if store is None else on_store(load_agent(spec), store)
        run, counts = (None, diagram.count_runs(agent)) if run_id is None else (agent.get(run_id), None)
        content = diagram.draw(agent, format, loop=loop, run=run, counts=counts)
    else:
        subject = load_any(spec, _is_drawable, "agent, flow or graph")
        content = diagram.draw(subject, format, loop=loop, counts=diagram.count_runs(recording) if recording else None)
    write(output, content)


def _is_drawable(found: object) -> bool:
    from ...core.agent import Agent, Graph

    if isinstance(found, Agent | Graph):
        return True
    from ...flows import Flow

    return isinstance(found, Flow)
