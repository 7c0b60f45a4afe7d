"""The chart of a flow.

Three things keep it from becoming a tangle. An unhappy ending is repeated beside each stage that leads to it. So is
any other ending, or a stage that is gone back to, once many lead there. An edge from "*" is drawn once, from a card
that stands for all the stages that it leaves.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import pairwise

from ..picture import Tone
from ..words import listed
from .chart import Card, Chart, Line, Link
from .marks import Marks
from .outline import EdgeOutline, FlowOutline

MAX_SOURCES = 3  # more stages than this, leading to one ending or back to one stage, each get their own copy of it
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
        summary = [Line(each) for each in marks.summary]
        self.cards = [Card("start", flow.name, "" if summary else "start", summary, is_main=True)]
        self.links: list[Link] = []
        self.stages: dict[str, Card] = {}
        self._copies: dict[tuple[Card, str], Card] = {}
        self._shared = _shared_groups(flow.edges, marks)
        grouped = {id(edge) for bundles in self._shared.values() for each in bundles for edge in each}
        self._own = [edge for edge in flow.edges if id(edge) not in grouped]
        self._back = _back_pairs(flow, self._own)
        path = _main_path(flow, [it for it in self._own if self._change(it) != "removed"], self._back)
        self._main, self._on_main = set(pairwise(path)), set(path)
        self._repeated = self._repeated_pairs()

    def chart(self) -> Chart:
        flow, start = self.flow, self.cards[0]
        tone: Tone = "taken" if self.marks.taken or self.marks.current else "plain"
        self.links.append(Link(start, self._stage(flow.start), tone=tone, width=2, is_main=True))
        bundles = defaultdict(list)
        for edge in self._own:
            bundles[edge.source, edge.target, edge.kind, self._change(edge)].append(edge)
        for (source, target, _, _), edges in bundles.items():
            pair, tail = (source, target), self._stage(source)
            is_copy = pair in self._repeated
            link = self._link(tail, self._copy(tail, target) if is_copy else self._stage(target), edges)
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
        pairs: set[Pair] = set()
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

    def _copy(self, beside: Card, name: str) -> Card:
        """A card that stands for a stage which is drawn elsewhere, or for an ending which is drawn many times."""
        if (beside, name) not in self._copies:
            stage = self.flow.stages[name]
            card = Card(stage.kind, name, stage.heading, list(stage.lines))
            self._copies[beside, name] = self._add(card if stage.is_end else Card("shortcut", name, "back to"))
        return self._copies[beside, name]

    def _link(self, tail: Card, head: Card, edges: Sequence[EdgeOutline], is_shared: bool = False) -> Link:
        marks, taken = self.marks, self.marks.taken or {}
        link = Link(tail, head, edges[0].kind, tone="faded" if self.is_marked else "plain")
        routes = defaultdict(list)
        for edge in edges[:1] if is_shared else edges:
            routes[edge.route].append(edge)
        for route, alike in routes.items():
            for first, *more in (edge.sentences for edge in alike):
                link.lines += map(Line, [f"or {first}" if link.lines else first, *more])
            if route in marks.captions and not is_shared:
                link.lines.append(Line(marks.captions[route], "taken"))
        lit = [edge for edge in edges if taken.get(edge.route, 0) > 0]
        for edge in lit if is_shared else ():
            caption = marks.captions.get(edge.route)
            link.lines.append(Line(f"from {edge.source}: {caption}" if caption else f"from {edge.source}", "taken"))
        if lit:
            share = sum(taken[route] for route in {edge.route for edge in lit}) / max(taken.values())
            link.tone, link.width = "taken", 1.2 + 3 * min(share, 1) if marks.is_weighted else 2.4
        elif (change := self._change(edges[0])) == "added" or change == "removed":
            link.tone, link.width = change, 2.4
            link.lines.insert(0, Line(change, change))
        if any(edge.route == marks.last for edge in edges) and head.kind != "shortcut":
            head.is_current = True
        self.links.append(link)
        return link

    def _add_shared(self) -> None:
        conversing = tuple(name for name, stage in self.flow.stages.items() if stage.kind in _CONVERSING)
        groups = {conversing: [], **self._shared} if self.flow.shared_tools else self._shared
        for sources, bundles in groups.items():
            if sources == conversing:
                card = Card("shortcut", "any conversation or wait", "during", list(self.flow.shared_tools))
            else:
                card = Card("shortcut", "any of these stages", "from", [Line(listed(sources, "or", most=20))])
            self._add(card)
            for edges in bundles:
                target = edges[0].target
                is_drawn = target in self.stages or (card, target) in self._copies
                head = self._copy(card, target) if is_drawn else self._stage(target)
                head.heading = "go to" if head.kind == "shortcut" else head.heading
                self._link(card, head, edges, is_shared=True)

    def _mark_stages(self) -> None:
        marks = self.marks
        if marks.current in self.stages and not any(card.is_current for card in self.cards):
            self.stages[marks.current].is_current = True
        lit = {card for link in self.links if link.tone != "faded" for card in (link.tail, link.head)}
        lit -= {self.links[0].head} if self.links[0].tone == "plain" else set()
        lit |= {link.tail for link in self.links if link.tone != "faded"}
        named = [*self.stages.items(), *((name, card) for (_, name), card in self._copies.items())]
        for name, card in named:
            # Only one of the cards of a repeated stage may carry its marks, or a count would be read twice.
            if card.is_current if name == marks.current else card is self.stages.get(name):
                card.lines += marks.stages.get(name, ())
            if card.kind != "shortcut" and (change := self._change(name)):
                card.tone = change
                lit.add(card)
        for card in self.cards if self.is_marked else ():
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
    """The edges from "*" that read alike in several stages, by the stages that they leave."""
    alike = defaultdict(list)
    for edge in edges:
        if edge.is_shared:
            alike[edge.outcome, edge.target, edge.guard, edge.sentences, (marks.changes or {}).get(edge)].append(edge)
    groups = defaultdict(list)
    for each in alike.values():
        if len(each) > 1:
            groups[tuple(edge.source for edge in each)].append(each)
    return groups


def _back_pairs(flow: FlowOutline, edges: Iterable[EdgeOutline]) -> set[Pair]:
    """The edges that close a cycle, when the flow is followed from its start, setbacks last."""
    onward = defaultdict(list)
    for edge in sorted(edges, key=lambda each: each.is_setback):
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


def _main_path(flow: FlowOutline, edges: Iterable[EdgeOutline], back: set[Pair]) -> list[str]:
    """The way to a happy ending with the fewest setbacks, and of those the longest."""
    entries: dict[str, list[EdgeOutline]] = defaultdict(list)
    for edge in edges:
        if (edge.source, edge.target) not in back:
            entries[edge.target].append(edge)
    scores, before = {flow.start: (0, 0)}, {}
    for name in TopologicalSorter({name: [it.source for it in each] for name, each in entries.items()}).static_order():
        for edge in (each for each in entries[name] if each.source in scores):
            ease, length = scores[edge.source]
            if name not in scores or (ease - edge.is_setback, length + 1) > scores[name]:
                scores[name], before[name] = (ease - edge.is_setback, length + 1), edge.source
    kinds = {"success": 1, "ending": -1}
    path = [max(scores, key=lambda name: (kinds.get(flow.stages[name].kind, 0), scores[name]))]
    while path[-1] in before:
        path.append(before[path[-1]])
    return path[::-1]
