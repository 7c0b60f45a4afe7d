"""The chart of a flow.

Three things keep it from becoming a tangle. An unhappy ending, or any that many stages lead to, is repeated beside
each of them. A long jump, or a way back that many take, ends at a small card that names its target. An edge from "*"
is drawn once, from a card that stands for all the stages that it leaves. Short edges also keep Graphviz quick.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

from ..picture import Tone
from ..words import listed
from .chart import Card, Chart, Line, Link
from .marks import Marks
from .outline import EdgeOutline, FlowOutline

MAX_SOURCES = 3  # more stages than this, leading to one ending or back to one stage, each get their own copy of it
MAX_SPAN = 6  # so does a stage that leads further up or down than this many stages
_MAX_NOTES = 10
_CONVERSING = ("talk", "wait", "decision")

Pair = tuple[str, str]  # a source and a target


def chart_of_stages(flow: FlowOutline, marks: Marks) -> tuple[Chart, dict[str, Card]]:
    """The chart, and the card of each stage."""
    builder = _Builder(flow, marks)
    return builder.chart(), builder.stages


class _Builder:
    def __init__(self, flow: FlowOutline, marks: Marks) -> None:
        self.flow, self.marks = flow, marks
        self.is_marked = marks.taken is not None or marks.changes is not None
        self._most = max((marks.taken or {}).values(), default=1)
        summary = [Line(each) for each in marks.summary]
        self.cards = [Card("start", flow.name, "" if summary else "start", summary, is_main=True)]
        self.links: list[Link] = []
        self.stages: dict[str, Card] = {}
        self._copies: dict[tuple[Card, str], Card] = {}
        self._shared = _shared_groups(flow.edges, marks)
        grouped = {id(edge) for bundles in self._shared.values() for each in bundles for edge in each}
        self._own = [edge for edge in flow.edges if id(edge) not in grouped]
        self._back = _back_pairs(flow, self._own)
        self._entries = _entries(edge for edge in self._own if (edge.source, edge.target) not in self._back)
        path = _main_path(flow, self._entries, lambda edge: self._change(edge) != "removed")
        self._main, self._on_main = set(pairwise(path)), set(path)
        self._repeated = self._repeated_pairs()

    def chart(self) -> Chart:
        flow, start = self.flow, self.cards[0]
        tone: Tone = "taken" if self.marks.taken or self.marks.current else "plain"
        self.links.append(Link(start, self._stage(flow.start), tone=tone, width=2, is_main=True))
        bundles = defaultdict(list)
        for edge in self._own:
            apart = edge.outcome if edge.sentences[1:] else ""  # or a condition would seem to govern the next outcome
            bundles[edge.source, edge.target, edge.kind, apart, self._change(edge)].append(edge)
        for (source, target, *_), edges in bundles.items():
            pair, tail = (source, target), self._stage(source)
            is_copy = pair in self._repeated
            head = (
                self._copy(tail, target, "back to" if pair in self._back else "go to")
                if is_copy
                else self._stage(target)
            )
            link = self._link(tail, head, edges, self._own_lines(edges))
            link.is_main, link.goes_back = pair in self._main, pair in self._back and not is_copy
        self._add_shared()
        self._mark_stages()
        return Chart(flow.name, self.cards, self.links, self._notes())

    def _change(self, each: EdgeOutline | str) -> Tone | None:
        return self.marks.changes.get(each) if self.marks.changes else None

    def _repeated_pairs(self) -> set[Pair]:
        sources: dict[str, dict[str, None]] = defaultdict(dict)
        for edge in self._own:
            is_far = self.flow.stages[edge.target].is_end or (edge.source, edge.target) in self._back
            if is_far and edge.source != edge.target:
                sources[edge.target][edge.source] = None
        depth: dict[str, int] = defaultdict(int)
        for name, entries in self._entries.items():
            depth[name] = max((depth[edge.source] + 1 for edge in entries), default=0)
        pairs = {(it.source, it.target) for it in self._own if abs(depth[it.target] - depth[it.source]) > MAX_SPAN}
        for target, each in sources.items():
            if len(each) > (1 if self.flow.stages[target].kind == "ending" else MAX_SOURCES):
                pairs.update((source, target) for source in each)
        return pairs - self._main

    def _add(self, card: Card) -> Card:
        self.cards.append(card)
        return card

    def _stage(self, name: str) -> Card:
        if name not in self.stages:
            stage = self.flow.stages[name]
            card = Card(stage.kind, name, stage.heading, list(stage.lines), is_main=name in self._on_main)
            self.stages[name] = self._add(card)
        return self.stages[name]

    def _copy(self, beside: Card, name: str, heading: str) -> Card:
        """A card that stands for a stage which is drawn elsewhere, or for an ending which is drawn many times."""
        if (beside, name) not in self._copies:
            stage = self.flow.stages[name]
            card = Card(stage.kind, name, stage.heading, list(stage.lines))
            self._copies[beside, name] = self._add(card if stage.is_end else Card("shortcut", name, heading))
        return self._copies[beside, name]

    def _link(self, tail: Card, head: Card, edges: Sequence[EdgeOutline], lines: list[Line]) -> Link:
        marks, taken = self.marks, self.marks.taken or {}
        link = Link(tail, head, edges[0].kind, lines, "faded" if self.is_marked else "plain")
        if times := sum(taken.get(route, 0) for route in {edge.route for edge in edges}):
            link.tone, link.width = "taken", 1.2 + 3 * min(times / self._most, 1) if marks.is_weighted else 2.4
        elif (change := self._change(edges[0])) == "added" or change == "removed":
            link.tone, link.width = change, 2.4
            link.lines.insert(0, Line(change, change))
        if any(edge.route == marks.last for edge in edges) and head.kind != "shortcut":
            head.is_current = True
        self.links.append(link)
        return link

    def _own_lines(self, edges: Iterable[EdgeOutline]) -> list[Line]:
        """The label of edges that have the same ends. Those with the same outcome too are counted as one."""
        routes = defaultdict(list)
        for edge in edges:
            routes[edge.route].append(edge.sentences)
        lines: list[Line] = []
        for route, alike in routes.items():
            for first, *more in alike:
                lines += map(Line, [f"or {first}" if lines else first, *more])
            lines += [Line(self.marks.captions[route], "taken")] if route in self.marks.captions else []
        return lines

    def _shared_lines(self, edges: Sequence[EdgeOutline]) -> list[Line]:
        """The label of one edge from "*", with the stages from which it was taken."""
        is_uniform = len({edge.sentences for edge in edges}) == 1
        lines = [*map(Line, edges[0].sentences if is_uniform else edges[0].shared)]
        if not is_uniform and any(edge.sentences[1:] != edge.shared[1:] for edge in edges):
            lines.append(Line("and no arrow of its own applies"))
        for edge in (each for each in edges if (self.marks.taken or {}).get(each.route)):
            caption = self.marks.captions.get(edge.route)
            lines.append(Line(f"from {edge.source}: {caption}" if caption else f"from {edge.source}", "taken"))
        return lines

    def _add_shared(self) -> None:
        conversing = tuple(name for name, stage in self.flow.stages.items() if stage.kind in _CONVERSING)
        ongoing = [name for name, stage in self.flow.stages.items() if not stage.is_end]
        groups = {conversing: [], **self._shared} if self.flow.shared_tools else self._shared
        entered = {self.flow.start, *(name for name, entries in self._entries.items() if entries)}
        for sources, bundles in groups.items():
            if sources == conversing:
                card = Card("shortcut", "any conversation or wait", "during", list(self.flow.shared_tools))
            elif 0 < len(others := [it for it in ongoing if it not in sources]) < len(sources):
                card = Card("shortcut", "any stage", "from", [Line(f"except {listed(others, most=40)}")])
            else:
                card = Card("shortcut", "any of these stages", "from", [Line(listed(sources, "or", most=40))])
            self._add(card)
            for edges in bundles:
                target = edges[0].target
                head = self._copy(card, target, "go to") if target in entered else self._stage(target)
                self._link(card, head, edges, self._shared_lines(edges))

    def _mark_stages(self) -> None:
        marks = self.marks
        named = [*self.stages.items(), *((name, card) for (_, name), card in self._copies.items())]
        if not any(card.is_current for card in self.cards):
            for card in [card for name, card in named if name == marks.current][:1]:
                card.is_current = True
        lit = {card for link in self.links if link.tone not in ("plain", "faded") for card in (link.tail, link.head)}
        visited = {name for route, times in (marks.taken or {}).items() if times for name in (route[0], route[2])}
        lit |= {card for name, card in self.stages.items() if name in visited and not self.flow.stages[name].is_end}
        for name, card in named:
            # Only one of the cards of a repeated stage may carry its marks, or a count would be read twice.
            if card.is_current if name == marks.current else card is self.stages.get(name):
                card.lines += marks.stages.get(name, ())
            if card.kind != "shortcut" and (change := self._change(name)):
                card.tone = change
                lit.add(card)
        for card in self.cards[1:] if self.is_marked else ():
            if not (card in lit or card.is_current or any(line.is_mark for line in card.lines)):
                card.tone = "faded"

    def _notes(self) -> list[str]:
        """What runs did under an earlier version of the flow."""
        marks, routes = self.marks, {edge.route for edge in self.flow.edges}
        notes = [
            f"{name} is no longer a stage. {'; '.join(line.text for line in lines)}."
            for name, lines in marks.stages.items()
            if name not in self.flow.stages
        ]
        for route, times in (marks.taken or {}).items():
            if times > 0 and route not in routes:
                how_many = f" ({marks.captions[route]})" if route in marks.captions else ""
                notes.append(f"No longer an edge: from {route[0]}, on {route[1]}, to {route[2]}{how_many}.")
        more = len(notes) - _MAX_NOTES
        return [*notes[:_MAX_NOTES], f"And {more:,} more from earlier versions."] if more > 0 else notes


def _shared_groups(edges: Iterable[EdgeOutline], marks: Marks) -> dict[tuple[str, ...], list[list[EdgeOutline]]]:
    """The edges from "*" that leave three stages or more, by the stages that they leave."""
    alike = defaultdict(list)
    for edge in edges:
        if edge.shared:
            alike[edge.outcome, edge.target, edge.guard, edge.shared, (marks.changes or {}).get(edge)].append(edge)
    groups = defaultdict(list)
    for each in alike.values():
        if len(each) > 2:
            groups[tuple(edge.source for edge in each)].append(each)
    return groups


def _back_pairs(flow: FlowOutline, edges: Iterable[EdgeOutline]) -> set[Pair]:
    """The edges that close a cycle, when the flow is followed from its start, setbacks last."""
    onward = defaultdict(list)
    for edge in sorted(edges, key=lambda each: -each.progress):
        onward[edge.source].append(edge.target)
    back: set[Pair] = set()
    seen: set[str] = set()
    for root in (flow.start, *flow.stages):
        trail = {} if root in seen else {root: iter(onward[root])}
        seen.add(root)
        while trail:
            name = next(reversed(trail))
            if (target := next(trail[name], None)) is None:
                trail.popitem()
            elif target in trail:
                back.add((name, target))
            elif target not in seen:
                seen.add(target)
                trail[target] = iter(onward[target])
    return back


def _entries(edges: Iterable[EdgeOutline]) -> dict[str, list[EdgeOutline]]:
    """The edges into each stage. Given no cycle, it lists every stage after those that lead to it."""
    entries: dict[str, list[EdgeOutline]] = defaultdict(list)
    for edge in edges:
        entries[edge.target].append(edge)
    order = TopologicalSorter({name: [edge.source for edge in each] for name, each in entries.items()})
    return {name: entries[name] for name in order.static_order()}


def _main_path(
    flow: FlowOutline, entries: dict[str, list[EdgeOutline]], is_open: Callable[[EdgeOutline], bool]
) -> list[str]:
    """The way to a happy ending that makes most progress: the longest, of those with the fewest setbacks."""
    scores, before = {flow.start: 0}, {}
    for name, edges in entries.items():
        for edge in (each for each in edges if each.source in scores and is_open(each)):
            if (score := scores[edge.source] + edge.progress) > scores.get(name, -math.inf):
                scores[name], before[name] = score, edge.source
    kinds = {"success": 1, "ending": -1}
    path = [max(scores, key=lambda name: (kinds.get(flow.stages[name].kind, 0), scores[name]))]
    while path[-1] in before:
        path.append(before[path[-1]])
    return path[::-1]
