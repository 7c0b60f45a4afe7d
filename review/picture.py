"""What goes where in a diagram, whatever the format.

The longest way forward from the start to an ending is the main path, and is drawn straight. A status is drawn
beside each node that leads to it, and not once for all, since those edges would cross the whole picture.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from ..core.graph import BACK_TO_NODE, FROM_ANY_NODE, PAUSES, STATUSES
from .table import Route, Row, Table

Kind = Literal["start", "step", "pause", "success", "ending"]
Tone = Literal["plain", "faded", "taken", "added", "removed"]


@dataclass
class Box:
    id: str
    name: str
    caption: str
    kind: Kind
    main: bool = False
    faded: bool = False


@dataclass
class Arrow:
    """The edges from one box to another."""

    id: str
    tail: Box
    head: Box
    tone: Tone
    rows: list[Row] = field(default_factory=list)
    labels: list[tuple[str, str]] = field(default_factory=list)  # for each row, its outcome and its guard
    back: bool = False  # it closes a cycle
    main: bool = False


@dataclass
class Picture:
    name: str
    boxes: list[Box]
    arrows: list[Arrow]
    notes: list[str]


def picture_of(
    table: Table, taken: Mapping[Route, int] | None = None, marks: Mapping[Row, Tone] | None = None
) -> Picture:
    """With `taken` or `marks`, the edges that they do not name are faded."""
    order = _forward_order(table)
    place = {name: n for n, name in enumerate(order)}
    path = _main_path(table, place)
    on_path, links = set(path), set(pairwise(path))
    entry = Box("start", "start", "", "start", main=True)
    steps = {name: Box(f"n{n}", name, table.captions[name], "step", name in on_path) for n, name in enumerate(order)}
    stops: dict[tuple[str, str], Box] = {}
    arrows: dict[tuple[str, str, Tone], Arrow] = {}
    pauses = {row.source: row for row in table.ways_back if row.source in PAUSES}
    for row in table.rows:
        link = row.source, row.target
        if row.target in STATUSES and link not in stops:
            kind: Kind = "pause" if row.target in PAUSES else "success" if row.target == "completed" else "ending"
            caption = _way_back(pauses[row.target], row.source) if row.target in pauses else ""
            stops[link] = Box(f"s{len(stops)}", row.target, caption, kind, link in links)
        count = taken.get(row.route, 0) if taken else 0
        tone: Tone = "taken" if count else "plain" if taken is None and marks is None else "faded"
        tone = marks.get(row, tone) if marks else tone
        if (key := (*link, tone)) not in arrows:
            head = stops.get(link) or steps[row.target]
            back = row.target in place and place[row.target] <= place[row.source]
            arrows[key] = Arrow(f"e{len(arrows)}", steps[row.source], head, tone, back=back, main=link in links)
        prefix = f"{tone}: " if tone in ("added", "removed") else ""
        suffix = f" \N{MULTIPLICATION SIGN}{count:,}" if count > 1 else ""
        arrows[key].rows.append(row)
        arrows[key].labels.append((prefix + row.outcome + suffix, row.guard and f"if {row.guard}"))
    opening = Arrow("opening", entry, steps[table.start], "taken" if taken else "plain", main=True)
    picture = Picture(table.name, [entry, *steps.values(), *stops.values()], [opening, *arrows.values()], _notes(table))
    lit = {box.id for arrow in picture.arrows if arrow.tone != "faded" for box in (arrow.tail, arrow.head)}
    for box in picture.boxes:
        box.faded = box.id not in lit
    return picture


def _onward(table: Table) -> dict[str, list[Row]]:
    exits = defaultdict(list)
    for row in table.rows:
        exits[row.source].append(row)
    return exits


def _forward_order(table: Table) -> list[str]:
    """The nodes in an order in which only the edges that close a cycle lead backwards."""
    exits = _onward(table)
    finished: list[str] = []
    seen = set(STATUSES)
    for root in (table.start, *table.captions):
        stack = [] if root in seen else [(root, iter(exits[root]))]
        seen.add(root)
        while stack:
            name, rows = stack[-1]
            if (target := next((row.target for row in rows if row.target not in seen), None)) is None:
                finished.append(name)
                stack.pop()
            else:
                seen.add(target)
                stack.append((target, iter(exits[target])))
    return finished[::-1]


def _main_path(table: Table, place: Mapping[str, int]) -> list[str]:
    exits = _onward(table)
    length, before = {table.start: 0}, {}
    for name in place:
        for row in exits[name] if name in length else ():
            forward = place.get(row.target, len(place)) > place[name]
            if forward and length[name] + 1 > length.get(row.target, 0):
                length[row.target], before[row.target] = length[name] + 1, name
    path = ["completed" if "completed" in length else max(length, key=length.__getitem__)]
    while path[-1] in before:
        path.append(before[path[-1]])
    return path[::-1]


def _way_back(way: Row, source: str) -> str:
    return f"once {way.outcome}, back to {source if way.source in BACK_TO_NODE else way.target}"


def _notes(table: Table) -> list[str]:
    """The edges that would touch everything, in words."""
    again: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in table.ways_back:
        if row.source not in PAUSES:
            again[row.outcome, row.target].append(row.source)
    notes = [f"From any step: {status}, if {cause}." for status, cause in FROM_ANY_NODE.items()]
    return notes + [
        f"From {' or '.join(statuses)}: once {outcome}, back to {target}."
        for (outcome, target), statuses in again.items()
    ]
