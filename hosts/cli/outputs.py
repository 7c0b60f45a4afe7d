"""Writing a file whose name says what format it is in."""

from collections.abc import Mapping
from pathlib import Path

import click

from ...core.data.visible import visible
from ...core.errors import InterlockError

DIAGRAMS = {".svg": "svg", ".png": "png", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid"}
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def format_of(path: Path, formats: Mapping[str, str]) -> str:
    if path.suffix.lower() not in formats:
        raise InterlockError(
            f"The name {path.name} does not say what to write. End it in one of: {', '.join(formats)}."
        )
    return formats[path.suffix.lower()]


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    click.echo(f"Wrote {visible(str(path), keep='')}", err=True)
