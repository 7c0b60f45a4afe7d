"""A chart as a Mermaid flowchart."""

from collections.abc import Iterator

from ..mermaid import label
from .chart import Card, Chart

_ARROWS = {"evidence": "-->", "choice": "-.->", "timer": "-.->", "event": "-->"}
_DASHES = {"choice": ",stroke-dasharray:8 4", "timer": ",stroke-dasharray:2 4"}


def mermaid_source(chart: Chart) -> str:
    cards = (card for each in chart.family() for card in each.cards)
    ids = {card: f"n{number}" for number, card in enumerate(cards)}
    lines = [f"flowchart {'TD' if chart.reads_down else 'LR'}", *_cards(chart, ids)]
    for number, link in enumerate(link for each in chart.family() for link in each.links):
        words = f"|{label(*(line.text for line in link.lines))}|" if link.lines else ""
        lines.append(f"{ids[link.tail]} {_ARROWS[link.kind]}{words} {ids[link.head]}")
        paint = f"stroke:{link.colour},stroke-width:{link.width:.1f}px{_DASHES.get(link.kind, '')}"
        lines.append(f"linkStyle {number} {paint}")
    key = [f"{stroke} line: {words}" for _, stroke, words in chart.key]
    if notes := [*key, *(note for each in chart.family() for note in each.notes)]:
        lines += [f"notes[{label(*notes, width=100)}]", "style notes fill:none,stroke:none"]
    return "\n    ".join(lines) + "\n"


def _cards(chart: Chart, ids: dict[Card, str]) -> Iterator[str]:
    for card in chart.cards:
        fill, border, ink = card.paint
        lines = (each for line in card.lines for each in line.wrapped(40))
        yield f"{ids[card]}({label(card.heading.upper(), card.title, *lines)})"
        yield f"style {ids[card]} fill:{fill},stroke:{border},color:{ink},stroke-width:{4 if card.is_current else 1}px"
    for part in chart.parts:
        yield f"subgraph {ids[part.cards[0]]}frame [{label(f'Sub-agent {part.name}')}]"
        yield from _cards(part, ids)
        yield "end"
