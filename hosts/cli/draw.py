"""The `draw` command."""

from pathlib import Path

import click

from .outputs import DIAGRAMS, OUTPUT_FILE, format_of, write


@click.command()
@click.argument("spec", metavar="AGENT")
@click.option(
    "-o", "--output", type=OUTPUT_FILE, required=True, help="A file ending in .svg, .png, .dot or .mmd (Mermaid)."
)
def draw(spec: str, output: Path) -> None:
    """Draw the graph that an agent runs. AGENT may also name a graph."""
    from ...core.agent import Graph
    from ...review import diagram
    from .loading import load

    format = format_of(output, DIAGRAMS)
    found = load(spec)
    write(output, diagram.draw(found if isinstance(found, Graph) else found.graph, format))
