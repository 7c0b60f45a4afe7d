"""The cards and links of a chart, whatever its format, and how each kind looks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..picture import INK, MUTED, PAINTS, SLATE, TONES, Tone, wrapped

CardKind = Literal["start", "talk", "do", "wait", "decision", "success", "ending", "shortcut"]
LinkKind = Literal["evidence", "choice", "timer", "event"]
# "prose" is the author's own text, "rule" what a call must meet, and "person" who is asked.
LineKind = Literal["prose", "fact", "rule", "person", "taken", "added", "removed"]

# A card's fill, border and heading.
CARD_PAINTS = {
    "start": PAINTS["start"],
    "talk": ("#f5f3ff", "#7c3aed", "#5b21b6"),
    "do": ("#f1f5f9", SLATE, SLATE),
    "wait": PAINTS["pause"],
    "decision": ("#ecfeff", "#0e7490", "#155e75"),
    "success": PAINTS["success"],
    "ending": PAINTS["ending"],
    "shortcut": ("#ffffff", MUTED, SLATE),
    "faded": ("#ffffff", TONES["faded"], TONES["plain"]),
}
# A link's colour and stroke, and what the key says of it.
LINK_PAINTS = {
    "evidence": (INK, "solid", "a tool's result"),
    "choice": ("#7c3aed", "dashed", "the model's choice"),
    "timer": ("#b45309", "dotted", "time passes"),
    "event": ("#0e7490", "solid", "an event or a person"),
}
_LINE_INKS = {**TONES, "prose": SLATE, "fact": INK, "rule": INK, "person": "#0e7490", "added": "#15803d"}
_CHANGES = ("added", "removed")
_PROSE_LINES, _LINES = 4, 10
_LONGEST_NAME = 64  # a longer word is broken


class Line(NamedTuple):
    text: str
    kind: LineKind = "fact"

    @property
    def is_mark(self) -> bool:
        """Whether it tells of runs or of a change, and not of the definition."""
        return self.kind in TONES

    @property
    def ink(self) -> str:
        return _LINE_INKS[self.kind]

    def wrapped(self, width: int) -> list[str]:
        """Its text in lines of much the same length, so that no word is left on its own."""
        text, most = self.text, _PROSE_LINES if self.kind == "prose" else _LINES
        width = max(width, min(max(map(len, text.split()), default=0), _LONGEST_NAME))
        lines = wrapped(text, width, most)
        for narrower in range(width // 2, width, 2) if 1 < len(lines) < most else ():
            if len(even := wrapped(text, narrower, most)) == len(lines) and " ".join(even) == " ".join(lines):
                return even
        return lines


def prose(text: str) -> tuple[Line, ...]:
    """An author's text, if there is any, without its own line breaks."""
    return (Line(" ".join(text.split()), "prose"),) if text.strip() else ()


@dataclass(eq=False)
class Card:
    kind: CardKind
    title: str
    heading: str = ""  # what sort of thing it is
    lines: list[Line] = field(default_factory=list)
    tone: Tone = "plain"
    is_main: bool = False
    is_current: bool = False  # the run stands here

    @property
    def paint(self) -> tuple[str, str, str]:
        fill, border, ink = CARD_PAINTS["faded" if self.tone == "faded" else self.kind]
        return (
            fill,
            TONES["taken"] if self.is_current else border if self.tone not in _CHANGES else TONES[self.tone],
            ink,
        )


@dataclass(eq=False)
class Link:
    tail: Card
    head: Card
    kind: LinkKind = "evidence"
    lines: list[Line] = field(default_factory=list)
    tone: Tone = "plain"
    width: float = 1.2
    is_main: bool = False
    goes_back: bool = False

    @property
    def colour(self) -> str:
        return LINK_PAINTS[self.kind][0] if self.tone == "plain" else TONES[self.tone]

    def ink(self, line: Line) -> str:
        return line.ink if line.is_mark else MUTED if self.tone == "faded" else LINK_PAINTS[self.kind][0]


@dataclass(eq=False)
class Chart:
    name: str
    cards: list[Card]  # the first is where it starts
    links: list[Link]
    notes: list[str] = field(default_factory=list)
    parts: list[Chart] = field(default_factory=list)  # its sub-agents, each drawn in a frame
    reads_down: bool = True  # or else from left to right

    def family(self) -> Iterator[Chart]:
        yield self
        for part in self.parts:
            yield from part.family()

    @property
    def key(self) -> list[tuple[str, str, str]]:
        """The paints of the kinds of link that it has."""
        kinds = {link.kind for each in self.family() for link in each.links if link.lines}
        return [paint for kind, paint in LINK_PAINTS.items() if kind in kinds]
