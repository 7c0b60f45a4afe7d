"""Printing. All text is taken as untrusted: it is spelled out, and wrapped so that it never reaches the margin."""

import json
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import click

from ...core.data.visible import visible

_GUTTER = 14
_WIDEST = 120


class Line(NamedTuple):
    """A label of ours, beside anyone's text. Only `prose` may break its own lines."""

    label: str
    text: str
    colour: str | None = None
    turn: int | None = None
    prose: bool = False


def _width() -> int:
    return max(30, min(shutil.get_terminal_size().columns, _WIDEST))


def _cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class Paragraph:
    """Text that is wrapped as it arrives, and indented as far as its `head` is long."""

    def __init__(self, head: str = "") -> None:
        self._indent = len(click.unstyle(head))
        self._room = _width() - self._indent
        self._head, self._word, self._used = head, "", 0

    def write(self, text: str) -> None:
        *words, self._word = re.split(r"(?=[ \n])", self._word + visible(text.replace("\t", "    ")))
        if _cells(self._word) > self._room:  # some scripts have no spaces to wait for
            words, self._word = [*words, self._word], ""
        self._print(words)

    def end(self) -> None:
        self._print([self._word])
        click.echo()

    def _print(self, words: Sequence[str]) -> None:
        pieces, self._head = [self._head], ""
        for word in words:
            size = _cells(word)
            if word.startswith("\n") or (self._used + size > self._room >= size and word.startswith(" ")):
                pieces.append(self._new_line())
                word, size = word[1:], _cells(word[1:])
            for piece in [word] if self._used + size <= self._room else word:
                if self._used + _cells(piece) > self._room:
                    pieces.append(self._new_line())
                pieces.append(piece)
                self._used += _cells(piece)
        click.echo("".join(pieces), nl=False)

    def _new_line(self) -> str:
        self._used = 0
        return "\n" + " " * self._indent


def say(text: str, head: str = "") -> None:
    paragraph = Paragraph(head)
    paragraph.write(text)
    paragraph.end()


def gutter(line: Line) -> str:
    label = f"{line.label:<{_GUTTER - 4}}"
    return f"{line.turn or '':>3} " + click.style(label, fg=line.colour, dim=not line.colour)


def print_lines(lines: Sequence[Line]) -> None:
    for line in lines:
        say(line.text if line.prose else visible(line.text, keep=""), gutter(line))


def print_table(rows: Sequence[Mapping[str, Any]], indent: int = 0) -> None:
    """The keys of the first row are the headings. No cell is cut, so that an id can be copied."""
    table = [[name.upper() for name in rows[0]], *([visible(str(v), keep="") for v in row.values()] for row in rows)]
    widths = [max(map(_cells, column)) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        text = "  ".join(cell + " " * (width - _cells(cell)) for cell, width in zip(row, widths, strict=True))
        click.secho(" " * indent + text.rstrip(), dim=not number or None)


def print_command(*parts: Sequence[str]) -> None:
    """A command to paste into a shell. Lines break only between its parts."""
    lines = ["  interlock"]
    for part in (visible(shlex.join(words), keep="") for words in parts if words):
        if _cells(f"{lines[-1]} {part} \\") > _width():
            lines.append("   ")
        lines[-1] += f" {part}"
    click.echo(" \\\n".join(lines))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def when(timestamp: float) -> str:
    """In local time."""
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
