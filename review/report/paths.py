"""Which edges a call to a tool can take on its way to running."""

from collections import defaultdict
from collections.abc import Collection

from ..picture import Picture
from ..policy import ToolPolicy
from ..table import Row, Table, reachable

# What the policy can say of a tool's call, short of denying it.
WAYS = {"allowed": ("allow",), "asked": ("ask",), "either": ("allow", "ask")}


def way_of(tool: ToolPolicy) -> str:
    if tool.always_asks:
        return "asked"
    return "either" if tool.asks or tool.effect == "write" else "allowed"  # a repeated write asks, as does a fork's


def tag_ways(picture: Picture, table: Table) -> None:
    """Tag each box and arrow with the ways that use it."""
    for way, verdicts in WAYS.items():
        rows = _rows_to_execution(table, verdicts)
        for arrow in picture.arrows:
            if rows and (not arrow.rows or rows.intersection(arrow.rows)):
                for each in (arrow, arrow.tail, arrow.head):
                    each.tags.add(way)


def _rows_to_execution(table: Table, verdicts: Collection[str]) -> set[Row]:
    passing = {"validate": ("valid",), "authorize": verdicts, "approve": ("granted", "edited"), "execute": ()}

    def onward(name: str) -> list[Row]:
        role = table.nodes[name].role if name in table.nodes else None
        rows = (row for row in table.exits[name] if not table.is_hand_off(row))
        return [row for row in rows if role not in passing or row.outcome in passing[role]]

    def between(sources: set[str], goals: set[str], barred: set[str]) -> set[Row]:
        def steps(name: str) -> list[Row]:
            return [] if name in goals else [row for row in onward(name) if row.target not in barred]

        rows = [row for name in reachable(sources, lambda name: (r.target for r in steps(name))) for row in steps(name)]
        entries = defaultdict(list)
        for row in rows:
            entries[row.target].append(row.source)
        useful = reachable(goals, entries.__getitem__)
        return {row for row in rows if row.target in useful}

    executing, turns = table.playing("execute"), {n for n, part in table.nodes.items() if part.shipped == "call_model"}
    # First the way to the model's turn, then the way of its proposal. Going round to another turn is another call.
    rows = between({table.start}, turns | executing, set()) | between(turns, executing, turns)
    approving = table.playing("approve") & {row.target for row in rows}
    rows |= {row for name in approving for row in table.exits[name] if row.outcome == "waiting"}
    reached = {row.target for row in rows}
    if not reached & executing:
        return set()
    if "allow" not in verdicts:
        return rows
    # A later call of the same turn is authorized again.
    return rows | {
        row for name in executing for row in table.exits[name] if row.outcome == "next" and row.target in reached
    }
