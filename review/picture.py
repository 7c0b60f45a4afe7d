"""The boxes and arrows of a diagram, whatever its format.

A status gets a box beside each node that leads to it. One box for all would draw edges across the whole picture.
"""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import pairwise
from typing import Literal
from unicodedata import east_asian_width

from ..core.data.visible import visible
from ..core.graph.statuses import BACK_TO_NODE, FROM_ANY_NODE, PAUSES, STATUSES
from .table import Route, Row, Table

Kind = Literal["start", "step", "pause", "success", "ending"]
Tone = Literal["plain", "faded", "taken", "added", "removed"]

INK, SLATE, MUTED = "#0f172a", "#475569", "#94a3b8"
TONES = {"plain": "#64748b", "faded": "#cbd5e1", "taken": "#2563eb", "added": "#16a34a", "removed": "#dc2626"}
# A box's fill, border and text.
PAINTS = {
    "start": (INK, INK, "#ffffff"),
    "step": ("#f8fafc", SLATE, INK),
    "pause": ("#fffbeb", "#d97706", "#92400e"),
    "success": ("#f0fdf4", "#16a34a", "#166534"),
    "ending": ("#fef2f2", "#dc2626", "#991b1b"),
    "faded": ("#ffffff", TONES["faded"], MUTED),
}


@dataclass(eq=False)
class Box:
    id: str
    name: str
    caption: str
    kind: Kind
    faded: bool = False
    tags: set[str] = field(default_factory=set)  # classes in SVG, by which a page can light it

    @property
    def paint(self) -> str:
        return "faded" if self.faded else self.kind


@dataclass(eq=False)
class Arrow:
    """The edges from one box to another."""

    id: str
    tail: Box
    head: Box
    tone: Tone
    main: bool
    rows: list[Row] = field(default_factory=list)
    labels: dict[str, Tone] = field(default_factory=dict)  # one a row
    tags: set[str] = field(default_factory=set)


@dataclass
class Picture:
    name: str
    column: list[Box]  # the start, the nodes in reading order, and the ending of the main path
    stops: list[Box]  # the other statuses
    arrows: list[Arrow]
    notes: list[str]


def picture_of(
    table: Table, taken: Mapping[Route, int] | None = None, marks: Mapping[Row, Tone] | None = None
) -> Picture:
    """With `taken` or `marks`, the edges that they do not name are faded."""
    order = _reading_order(table)
    last, main = _main_links(table, order)
    steps = {name: Box(f"n{n}", name, table.nodes[name].caption, "step") for n, name in enumerate(order)}
    entry = Box("start", "start", "", "start")
    opening = Arrow("opening", entry, steps[table.start], "taken" if taken else "plain", True)
    stops: dict[tuple[str, str], Box] = {}
    arrows: dict[tuple[str, str, Tone | None], Arrow] = {}
    pauses = {row.source: row for row in table.ways_back if row.source in PAUSES}
    for row in table.rows:
        link = row.source, row.target
        if row.target in STATUSES and link not in stops:
            kind: Kind = "pause" if row.target in PAUSES else "success" if row.target == "completed" else "ending"
            caption = _way_back(pauses[row.target], row.source) if row.target in pauses else ""
            stops[link] = Box(f"s{len(stops)}", row.target, caption, kind)
        count = taken.get(row.route, 0) if taken else 0
        tone: Tone = "taken" if count else "plain" if taken is None and marks is None else "faded"
        mark = marks.get(row) if marks else None
        if (key := (*link, mark)) not in arrows:
            head = stops.get(link) or steps[row.target]
            arrows[key] = Arrow(f"e{len(arrows)}", steps[row.source], head, mark or tone, link in main)
        arrow = arrows[key]
        arrow.tone = "taken" if count else arrow.tone
        arrow.labels[("or " if arrow.rows else "") + _label(row, mark, count)] = mark or tone
        arrow.rows.append(row)
    column = [entry, *steps.values()]
    if last in stops:
        column.insert(order.index(last[0]) + 2, stops.pop(last))
    picture = Picture(table.name, column, list(stops.values()), [opening, *arrows.values()], _notes(table))
    lit = {box for arrow in picture.arrows if arrow.tone != "faded" for box in (arrow.tail, arrow.head)}
    for box in (*picture.column, *picture.stops):
        box.faded = box not in lit
    return picture


def wrapped(text: str, width: int, most: int = 10) -> list[str]:
    """Text as a person may safely see it, in lines. A very long text is cut, since it would swamp the picture."""
    shown = visible(text[: width * most * 2], keep="")
    if any(east_asian_width(each) in "WF" for each in shown):
        width //= 2
    return textwrap.wrap(shown, width, max_lines=most, placeholder=" …", break_on_hyphens=False)


def _label(row: Row, mark: Tone | None, count: int) -> str:
    times = f" \N{MULTIPLICATION SIGN}{count:,}" if count > 1 else ""
    return f"{f'{mark}: ' if mark else ''}{row.outcome}{times}{row.guard and f', if {row.guard}'}"


def _reading_order(table: Table) -> list[str]:
    """The nodes in the order of the table, so far as only the edges that close a cycle then lead backwards."""
    found: dict[str, int] = {}
    forward: dict[str, list[str]] = defaultdict(list)
    for root in (table.start, *table.nodes):
        trail = {} if root in found else {root: iter(table.exits[root])}
        found.setdefault(root, len(found))
        while trail:
            name = next(reversed(trail))
            if (row := next(trail[name], None)) is None:
                trail.popitem()
            elif row.target in table.nodes and row.target not in trail:
                forward[name].append(row.target)
                if row.target not in found:
                    found[row.target], trail[row.target] = len(found), iter(table.exits[row.target])
    awaited = Counter(target for targets in forward.values() for target in targets)
    ready, order = [(n, name) for name, n in found.items() if not awaited[name]], []
    while ready:
        order.append(name := heappop(ready)[1])
        for target in forward[name]:
            awaited[target] -= 1
            if not awaited[target]:
                heappush(ready, (found[target], target))
    return order


def _main_links(table: Table, order: list[str]) -> tuple[tuple[str, str], set[tuple[str, str]]]:
    """The longest ways forward to success and to execution, and the last link of the first."""
    place = {name: n for n, name in enumerate(order)}
    length, before = {table.start: 0}, {}
    for name in order:
        for row in table.exits[name] if name in length else ():
            if place.get(row.target, len(place)) > place[name] and length[name] >= length.get(row.target, 0):
                length[row.target], before[row.target] = length[name] + 1, name
    end = "completed" if "completed" in length else max(before, key=lambda name: (name in STATUSES, length[name]))
    links: set[tuple[str, str]] = set()
    for goal in (end, *table.playing("execute")):
        path = [goal]
        while path[-1] in before:
            path.append(before[path[-1]])
        links.update(pairwise(reversed(path)))
    return (before[end], end), links


def _way_back(way: Row, source: str) -> str:
    return f"once {way.outcome}, back to {source if way.source in BACK_TO_NODE else 'the start'}"


def _notes(table: Table) -> list[str]:
    """The edges that would touch everything, and what guards do away from their edges, in words."""
    again: dict[str, dict[str, None]] = defaultdict(dict)
    for row in table.ways_back:
        if row.source not in PAUSES:
            where = "the step that failed" if row.source in BACK_TO_NODE else "the start"
            again[f"once {row.outcome}, back to {where}"][row.source] = None
    notes = [f"From any step to {status}, if {cause}." for status, cause in FROM_ANY_NODE.items()]
    notes += [f"From {' or '.join(statuses)}: {way}." for way, statuses in again.items()]
    return notes + table.guard_notes
