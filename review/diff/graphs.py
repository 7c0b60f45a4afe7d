"""Changes to the table."""

from collections import defaultdict
from dataclasses import replace

from ...core.graph.statuses import STATUSES
from ..picture import Picture, Tone, picture_of
from ..table import Row, Table
from .verdicts import Found, Verdict, code, setting

# The sign of the change in a shipped guard's numbers that makes it hold less often.
_PATIENCE: dict[str | None, int] = {"Looping": 1, "Unattended": 1, "Unsure": -1}


def changed_edges(old: Table, new: Table) -> Picture:
    """Both tables in one picture, with what was added and removed marked, and the rest faded."""
    marks: dict[Row, Tone] = {}
    for before, after in _routes(old, new).values():
        marks.update({row: "removed" for row in before if row not in after})
        marks.update({row: "added" for row in after if row not in before})
    rows = (*new.rows, *(row for row, tone in marks.items() if tone == "removed"))
    both = replace(new, nodes=old.nodes | new.nodes, rows=rows, ways_back=(*old.ways_back, *new.ways_back))
    return picture_of(both, marks=marks)


def _routes(old: Table, new: Table) -> dict[tuple[str, str], tuple[list[Row], list[Row]]]:
    """For each outcome of each node, the edges that are tried in each table, in order."""
    routes: dict[tuple[str, str], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, table in enumerate((old, new)):
        for row in table.rows:
            routes[row.source, row.outcome][side].append(row)
    return routes


def _meaning(row: Row) -> tuple[str, object]:
    """Equal only for edges that are sure to do the same."""
    return row.target, row.code and (row.code.digest or object())


def with_hand_off(old: Table, new: Table, is_taken: bool) -> Table:
    """The old table, with the new one's edge for a hand-off if it had none and that edge changes nothing.

    In a table with no such edge, a hand-off went the way of the model's calls. The edge changes nothing if it is never
    taken, or if it skips no guard or step on that way but `schedule`, which passes a hand-off by.
    """
    added = [row for row in new.rows if new.is_hand_off(row) and row.source in old.nodes]
    if any(map(old.is_hand_off, old.rows)) or (is_taken and not all(_skips_nothing(old, row) for row in added)):
        return old
    return replace(old, rows=(*old.rows, *added))


def _skips_nothing(old: Table, hand_off: Row) -> bool:
    ways = [row for row in old.exits[hand_off.source] if row.outcome == "calls"]
    if len(ways) == 1 and (part := old.nodes.get(ways[0].target)) and part.shipped == "schedule":
        ways = [row for row in old.exits[ways[0].target] if row.outcome == "ready" and row.shipped != "Overdrawn"]
    return list(map(_meaning, ways)) == [_meaning(hand_off)]


def graph_changes(old: Table, new: Table) -> Found:
    yield from setting("the first step", old.start, new.start)
    for name in new.nodes | old.nodes:
        if name in old.nodes and name in new.nodes:
            yield from setting(f"the role of the step {name}", old.nodes[name].role, new.nodes[name].role)
            yield from code(f"the step {name}", old.nodes[name].code, new.nodes[name].code)
        else:
            yield "undecidable", f"the step {name} was {'added' if name in new.nodes else 'removed'}"
    for (source, outcome), (before, after) in _routes(old, new).items():
        if source in old.nodes and source in new.nodes:
            yield from _edges(f"after {source} gives {outcome}", before, after)


def _edges(where: str, old: list[Row], new: list[Row]) -> Found:
    was, now = list(map(_meaning, old)), list(map(_meaning, new))
    gone = [row for row, meaning in zip(old, was, strict=True) if meaning not in now]
    come = [row for row, meaning in zip(new, now, strict=True) if meaning not in was]
    if [each for each in was if each in now] != [each for each in now if each in was]:
        yield "undecidable", f"{where}, the guards are tried in another order"
    for row in come:
        if earlier := next((each for each in gone if _same_place(each, row)), None):
            gone.remove(earlier)
            yield from _edge(where, earlier, row)
        else:
            yield "tighter" if _stops(row) else "undecidable", f"{where}, the run now goes {_leading(row)}"
    for row in gone:
        yield "looser" if _stops(row) else "undecidable", f"{where}, the run no longer goes {_leading(row)}"


def _same_place(old: Row, new: Row) -> bool:
    if old.code is None or new.code is None:
        return old.code is new.code
    return old.target == new.target and old.shipped == new.shipped and (bool(old.shipped) or old.guard == new.guard)


def _edge(where: str, old: Row, new: Row) -> Found:
    if not (old.code and new.code):
        yield "undecidable", f"{where}, the run now goes to {new.target}, was to {old.target}"
    elif old.guard == new.guard:
        yield from code(f'the guard "{new.guard}"', old.code, new.code)
    else:
        pairs = zip(old.code.numbers, new.code.numbers, strict=False) if new.shipped in _PATIENCE else ()
        ways = {(float(now) - float(was)) * _PATIENCE[new.shipped] > 0 for was, now in pairs if was != now}
        verdict: Verdict = "undecidable" if len(ways) != 1 else "looser" if ways.pop() else "tighter"
        yield verdict, f"{where}, the run now goes {_leading(new)}, was if {old.guard}"


def _stops(row: Row) -> bool:
    """Whether all that the edge can do is to stop a run that would have gone on."""
    return row.code is not None and row.target in STATUSES and row.target != "completed"


def _leading(row: Row) -> str:
    return f"to {row.target} if {row.guard}" if row.code else f"to {row.target}"
