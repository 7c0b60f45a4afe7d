"""Where each box and arrow goes, in points from the top of the column's centre line.

The nodes stand in one column, and each stop is straight to the right of its node. An edge that skips or goes back
leaves sideways under its label, and runs along a lane that it shares with the others to the same node. Each lane
takes the side where it crosses least.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from unicodedata import east_asian_width

from .picture import Arrow, Box, Picture, Tone, wrapped

Point = tuple[float, float]

LINE = 12  # the height of a line of small text
_STEP_WIDTH, _STOP_WIDTH = 216, 172
_LEFT, _RIGHT = -1, 1
_LANE_GAP = 16
_LETTER, _TITLE_LETTER = 5.2, 8.2  # widths, on the generous side
_LABEL_LETTERS = 42
_CROSSING = 4  # costs as much as this many long legs


@dataclass
class Frame:
    """A block of text, by its centre."""

    x: float
    y: float
    width: float
    height: float
    title: list[str]
    lines: list[str]
    tones: list[Tone] = field(default_factory=list)  # of a label's lines


@dataclass(eq=False)
class _Lane:
    head: int  # places in the column
    arrows: dict[Arrow, int] = field(default_factory=dict)
    side: int = _LEFT
    track: int = 0
    top: int = 0
    bottom: int = 0


@dataclass(eq=False)
class _Port:
    """Where a line meets the side of a node: an arrow leaving, or else a lane arriving."""

    arrow: Arrow | None
    lane: _Lane | None
    above: float
    below: float


class Layout:
    def __init__(self, picture: Picture) -> None:
        self.boxes: dict[Box, Frame] = {box: _frame(box) for box in (*picture.column, *picture.stops)}
        steps = [frame for box, frame in self.boxes.items() if box.kind == "step"]
        self._half = max(frame.width for frame in steps) / 2
        for frame in steps:
            frame.width = 2 * self._half
        self.labels: dict[Arrow, Frame] = {arrow: _label(arrow) for arrow in picture.arrows}
        self.paths: dict[Arrow, list[Point]] = {}
        self._column = picture.column
        self._straight: dict[int, Arrow] = {}
        self._stops: dict[int, list[Arrow]] = defaultdict(list)
        self._heights: dict[Arrow | _Lane, float] = {}
        lanes = self._sort(picture.arrows)
        _choose_sides(lanes)
        self.bottom = self._stack(lanes)
        self._connect(lanes)
        self.left = min(-self._half, *(x for path in self.paths.values() for x, _ in path))

    def _sort(self, arrows: list[Arrow]) -> list[_Lane]:
        """Tell the three kinds of arrow apart, and give the lanes, shortest first."""
        place = {box: n for n, box in enumerate(self._column)}
        lanes: dict[tuple[int, int], _Lane] = {}
        for arrow in sorted(arrows, key=lambda each: each.tone in ("faded", "removed")):
            tail, head = place[arrow.tail], place.get(arrow.head)
            if head is None:
                self._stops[tail].append(arrow)
            elif head == tail + 1 and tail not in self._straight:
                self._straight[tail] = arrow
            else:
                lanes.setdefault((head, (head > tail) - (head < tail)), _Lane(head)).arrows[arrow] = tail
        position = {arrow: n for n, arrow in enumerate(arrows)}
        for leaving in self._stops.values():
            leaving.sort(key=lambda each: (len(each.head.id), each.head.id, position[each]))
        for lane in lanes.values():
            lane.top, lane.bottom = min(lane.head, *lane.arrows.values()), max(lane.head, *lane.arrows.values())
        return sorted(lanes.values(), key=lambda lane: (lane.bottom - lane.top, lane.top, lane.head != lane.bottom))

    def _ports(self, lanes: list[_Lane]) -> dict[tuple[int, int], list[_Port]]:
        """For each side of each node, from the top: lanes that go up, inner first; the rest; those that go down."""
        ranked: dict[tuple[int, int], list[tuple[tuple[int, int], _Port]]] = defaultdict(list)
        for lane in lanes:
            for arrow, place in [(None, lane.head), *lane.arrows.items()]:
                up, down = place > lane.top, place < lane.bottom
                rank = (1, 0) if up == down else (0, lane.track) if up else (2, -lane.track)
                above = self.labels[arrow].height + 3 if arrow else 6
                ranked[place, lane.side].append((rank, _Port(arrow, lane, above, 6)))
        for place, arrows in self._stops.items():
            for arrow in arrows:
                half = self.boxes[arrow.head].height / 2 + 3
                ranked[place, _RIGHT].append(
                    ((1, 1), _Port(arrow, None, max(half, self.labels[arrow].height + 5), half))
                )
        return {key: [port for _, port in sorted(each, key=lambda pair: pair[0])] for key, each in ranked.items()}

    def _stack(self, lanes: list[_Lane]) -> float:
        """Give each node the height that its ports need. Their labels may reach into the gap above it."""
        ports, inset = self._ports(lanes), 13
        y, taken = 0.0, {_LEFT: 0.0, _RIGHT: 0.0}
        for place, box in enumerate(self._column):
            frame, sides = self.boxes[box], {side: ports.get((place, side), []) for side in taken}
            spans = {side: _span(each) for side, each in sides.items() if each}
            frame.height = max([frame.height, *(span + 2 * inset for span in spans.values())])
            clear = [taken[side] + sides[side][0].above + span / 2 for side, span in spans.items()]
            frame.y = max([y + frame.height / 2, *clear])
            for side, span in spans.items():
                taken[side] = frame.y - span / 2 - sides[side][0].above
                for port in sides[side]:
                    self._heights[port.arrow or port.lane] = taken[side] + port.above  # type: ignore[index]
                    taken[side] += port.above + port.below
            down = self._straight.get(place)
            y = frame.y + frame.height / 2 + (max(self.labels[down].height + 18, 22) if down else 26)
            if down and self.labels[down].width > self._half:
                taken[_RIGHT] = max(taken[_RIGHT], y)
        return max(y, *taken.values())

    def _connect(self, lanes: list[_Lane]) -> None:
        stops = [arrow for arrows in self._stops.values() for arrow in arrows]
        reach = dict.fromkeys((_LEFT, _RIGHT), self._half + 24)
        sides = [(_RIGHT, each) for each in stops] + [(lane.side, each) for lane in lanes for each in lane.arrows]
        for side, arrow in sides:
            label = self.labels[arrow]
            reach[side] = max(reach[side], self._half + label.width + 18)
            label.x, label.y = (
                side * (self._half + 6 + label.width / 2),
                self._heights[arrow] - label.height / 2 - 2,
            )
        for place, arrow in self._straight.items():
            tail, head, label = self.boxes[arrow.tail], self.boxes[self._column[place + 1]], self.labels[arrow]
            top, bottom = tail.y + tail.height / 2, head.y - head.height / 2
            self.paths[arrow] = [(0, top), (0, bottom)]
            label.x, label.y = 8 + label.width / 2, (top + bottom) / 2 - 2
        for stop, arrows in _by_head(stops).items():
            first, last = self._heights[arrows[0]], self._heights[arrows[-1]]
            frame = self.boxes[stop]
            frame.x, frame.y = reach[_RIGHT] + _STOP_WIDTH / 2, (first + last) / 2
            frame.height += last - first
            for arrow in arrows:
                self.paths[arrow] = [(self._half, self._heights[arrow]), (reach[_RIGHT], self._heights[arrow])]
        for lane in lanes:
            x, arrival = lane.side * (reach[lane.side] + lane.track * _LANE_GAP), self._heights[lane]
            legs = [arrival, *(self._heights[arrow] for arrow in lane.arrows)]
            top, bottom = min(legs), max(legs)
            if lane.side == _RIGHT and any(top < self._heights[arrow] < bottom for arrow in stops):
                x += _STOP_WIDTH + _LANE_GAP
            for arrow in lane.arrows:
                start, end = (lane.side * self.boxes[box].width / 2 for box in (arrow.tail, arrow.head))
                self.paths[arrow] = [
                    (start, self._heights[arrow]),
                    (x, self._heights[arrow]),
                    (x, arrival),
                    (end, arrival),
                ]


def _frame(box: Box) -> Frame:
    if box.kind == "step":
        title, lines = wrapped(box.name, 40), wrapped(box.caption, 38)
        width = max(_STEP_WIDTH, _TITLE_LETTER * _letters(title) + 16)
        return Frame(0, 0, width, 16 * len(title) + 13 * len(lines) + 16, title, lines)
    lines = wrapped(box.caption, 36)
    return Frame(0, 0, 64 if box.kind == "start" else _STOP_WIDTH, 24 + 11 * len(lines), [box.name], lines)


def _label(arrow: Arrow) -> Frame:
    toned = [(line, tone) for label, tone in arrow.labels.items() for line in wrapped(label, _LABEL_LETTERS)]
    lines = [line for line, _ in toned]
    return Frame(0, 0, round(_letters(lines) * _LETTER) + 4, LINE * len(lines), [], lines, [tone for _, tone in toned])


def _letters(lines: list[str]) -> int:
    return max((sum(1 + (east_asian_width(each) in "WF") for each in line) for line in lines), default=0)


def _span(ports: list[_Port]) -> float:
    return sum(port.above + port.below for port in ports) - ports[0].above - ports[-1].below


def _by_head(arrows: list[Arrow]) -> dict[Box, list[Arrow]]:
    grouped = defaultdict(list)
    for arrow in arrows:
        grouped[arrow.head].append(arrow)
    return grouped


def _choose_sides(lanes: list[_Lane]) -> None:
    """Move one lane at a time for as long as that helps. The right costs more: there a leg must pass the stops."""
    rivals: dict[_Lane, list[tuple[_Lane, int]]] = defaultdict(list)
    for inner, outer in combinations(lanes, 2):
        if crossings := sum(inner.top < place < inner.bottom for place in (outer.head, *outer.arrows.values())):
            rivals[inner].append((outer, crossings))
            rivals[outer].append((inner, crossings))

    def cost(lane: _Lane, side: int) -> int:
        crossings = sum(count for other, count in rivals[lane] if other.side == side)
        return crossings * _CROSSING + (side == _RIGHT) * (len(lane.arrows) + 1)

    moved = True
    while moved:
        moved = False
        for lane in lanes:
            if cost(lane, -lane.side) < cost(lane, lane.side):
                lane.side, moved = -lane.side, True
    for n, lane in enumerate(lanes):
        inside = (each for each in lanes[:n] if each.side == lane.side)
        lane.track = max(
            (each.track + 1 for each in inside if each.top <= lane.bottom and lane.top <= each.bottom), default=0
        )
