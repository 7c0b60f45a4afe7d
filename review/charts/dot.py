"""A chart in Graphviz's language."""

from __future__ import annotations

from typing import Any

from ..dot import FONT, escaped
from ..picture import INK, MUTED, SLATE, wrapped
from .chart import LINK_PAINTS, Card, Chart, Line, Link

_CARD_LETTERS, _LABEL_LETTERS, _NOTE_LETTERS = 40, 32, 100
_INDENTED, _BULLET = ("rule", "person"), " \N{BULLET}"


def dot_source(chart: Chart, dpi: int) -> str:
    import graphviz

    spacing = {"nodesep": "0.4", "ranksep": "0.3"} if chart.reads_down else {"nodesep": "0.15", "ranksep": "0.5"}
    dot = graphviz.Digraph(
        graph_attr={"fontname": FONT, "pad": "0.2", "rankdir": "TB" if chart.reads_down else "LR", **spacing},
        node_attr={"fontname": FONT, "shape": "box", "height": "0.3", "margin": "0.14,0.07"},
        edge_attr={"fontname": FONT, "arrowsize": "0.7"},
    )
    dot.attr(dpi=str(dpi))
    cards = (card for each in chart.family() for card in each.cards)
    ids = {card: f"n{number}" for number, card in enumerate(cards)}
    _add_cards(dot, chart, ids)
    for each in chart.family():
        for link in each.links:
            # Graphviz puts an edge's tail above its head, so one that goes back is given the other way round.
            ends = (link.head, link.tail) if link.goes_back else (link.tail, link.head)
            dot.edge(*map(ids.__getitem__, ends), **_link(link), **({} if each.reads_down else {"headport": "w"}))
    if footer := _footer(chart):
        dot.attr(label=footer)
    return str(dot.source)


def _add_cards(dot: Any, chart: Chart, ids: dict[Card, str]) -> None:
    for card in chart.cards:
        dot.node(ids[card], **_card(card), **({"group": ids[chart.cards[0]]} if card.is_main else {}))
    for part in chart.parts:
        with dot.subgraph(name=f"cluster_{ids[part.cards[0]]}") as frame:
            title = _rows(wrapped(f"Sub-agent {part.name}", _CARD_LETTERS), 11, SLATE, "b")
            frame.attr(label=_table(title), labelloc="b", labeljust="l", style="rounded", color=MUTED, margin="14")
            _add_cards(frame, part, ids)


def _rows(lines: list[str], size: float, ink: str, face: str = "", align: str = "center") -> list[str]:
    texts = (f"<{face}>{escaped(line)}</{face}>" if face else escaped(line) for line in lines)
    fonts = (f'<font point-size="{size}" color="{ink}">{text}</font>' for text in texts)
    return [f'<tr><td align="{align}" height="{size + 3:.0f}">{font}</td></tr>' for font in fonts]


def _table(rows: list[str], padding: int = 0) -> str:
    if not rows:
        return ""
    table = f'<table border="0" cellspacing="0" cellpadding="0">{"".join(rows)}</table>'
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}"><tr><td>{table}</td></tr></table>>'


def _gap(height: int) -> str:
    return f'<tr><td height="{height}"></td></tr>'


def _card(card: Card) -> dict[str, str]:
    fill, border, accent = card.paint
    is_plain = card.tone != "faded" and card.kind != "start"
    is_small = card.kind in ("ending", "shortcut")
    rows = _rows(wrapped(card.heading.upper(), 60), 8, accent)
    rows += _rows(Line(card.title).wrapped(30), 11 if is_small else 14, INK if is_plain else accent, "b")
    previous: Line | None = None
    for line in card.lines:
        is_indented = line.kind in _INDENTED
        if not (previous and (previous.kind == line.kind or (is_indented and previous.kind != "prose"))):
            rows.append(_gap(4))
        face = "b" if line.is_mark or line.kind == "person" else "i" if line.kind == "prose" else ""
        ink = line.ink if is_plain else accent
        width = 26 if card.kind == "ending" else _CARD_LETTERS
        align = "center" if line.is_mark or card.kind in ("start", "success", "ending") else "left"
        texts = line.wrapped(width)
        if is_indented:
            texts = [f"{'   ' if number else _BULLET} {text}" for number, text in enumerate(texts)]
        rows += _rows(texts, 10, ink, face, align)
        previous = line
    is_dashed = card.kind == "shortcut" or card.tone == "removed"
    return {
        "label": _table(rows),
        "class": " ".join([card.kind, card.tone, *(["current"] if card.is_current else [])]),
        "style": "rounded,filled,dashed" if is_dashed else "rounded,filled",
        "fillcolor": fill,
        "color": border,
        "penwidth": "3.5" if card.is_current else "1.2",
    }


def _link(link: Link) -> dict[str, str]:
    rows = [
        row
        for line in link.lines
        for row in _rows(line.wrapped(_LABEL_LETTERS), 10, link.ink(line), "b" if line.is_mark else "", "left")
    ]
    is_heavy = link.is_main and link.tone == "plain"
    return {
        "class": f"{link.kind} {link.tone}",
        "color": link.colour,
        "style": LINK_PAINTS[link.kind][1],
        "penwidth": f"{2.2 if is_heavy else link.width:.1f}",
        **({"label": _table(rows, padding=5)} if rows else {}),
        **({"weight": "20"} if link.is_main else {}),
        **({"dir": "back"} if link.goes_back else {}),
    }


def _footer(chart: Chart) -> str:
    """The key, and the notes."""
    cells = []
    for colour, stroke, words in chart.key:
        style = "" if stroke == "solid" else f' style="{stroke}"'
        line = f'<tr><td border="1" sides="B" color="{colour}"{style} width="30" height="7"></td></tr>{_gap(7)}'
        cells += [f'<table border="0" cellspacing="0" cellpadding="0">{line}</table>']
        cells += [f'<font point-size="9" color="{colour}">{words}   </font>']
    key = "".join(f"<td>{cell}</td>" for cell in cells)
    rows = [f'<tr><td><table border="0" cellspacing="2"><tr>{key}</tr></table></td></tr>'] if key else []
    notes = (line for each in chart.family() for note in each.notes for line in wrapped(note, _NOTE_LETTERS))
    rows += _rows(list(notes), 10, SLATE, align="left")
    return _table([_gap(14), *rows] if rows else [])
