"""Commands that describe an agent without running it."""

from collections.abc import Mapping
from pathlib import Path

import click

from ...core.errors import InterlockError

_DIAGRAMS = {".svg": "svg", ".png": "png", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid"}
_FILE = click.Path(dir_okay=False, path_type=Path)


def _format(path: Path, formats: Mapping[str, str]) -> str:
    if path.suffix.lower() not in formats:
        raise InterlockError(
            f"The name {path.name} does not say what to write. End it in one of: {', '.join(formats)}."
        )
    return formats[path.suffix.lower()]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    click.echo(f"Wrote {click.format_filename(path)}", err=True)


@click.command()
@click.argument("agent")
@click.option("-o", "--output", type=_FILE, required=True, help="A file ending in .svg, .png, .dot or .mmd (Mermaid).")
def draw(agent: str, output: Path) -> None:
    """Draw the graph that an agent runs. AGENT may also name a graph."""
    from ...core.graph import Graph
    from ...review import diagram
    from .loading import load

    format = _format(output, _DIAGRAMS)
    found = load(agent)
    _write(output, diagram.draw(found if isinstance(found, Graph) else found.definition.graph, format))
