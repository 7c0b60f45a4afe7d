"""Totals over simulated runs, in memory that does not grow with their number."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from ...core.data.plain import readable, shorten
from ...core.data.visible import visible
from ...core.graph.edge import Edge
from ..themes import by_theme
from .live import NO_FIXTURE
from .outcome import Simulated

_EXAMPLES = 3
_CALLS_SHOWN = 5
_ROWS = 40


@dataclass
class Summary:
    """`str()` gives the report that the command prints."""

    runs: int = 0
    interrupted: int = 0  # runs with a call that was asked about or denied
    delegated: int = 0  # calls to sub-agents
    is_replay: bool = True  # false for runs that were judged again, which end as they did
    turns: int = 0
    turns_saved: int = 0
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by status and reason
    verdicts: Counter[str] = field(default_factory=Counter)
    rules: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by verdict, tool and rule
    edges: Counter[Edge] = field(default_factory=Counter)
    unanswered: Counter[str] = field(default_factory=Counter)  # reads with no fixture, by tool
    themes: dict[str, Counter[str]] = field(default_factory=dict)  # tickets, resolved and escalated, if triaged
    details: dict[tuple[str, str], str] = field(default_factory=dict)  # the first run's, for each ending

    @classmethod
    def of(cls, runs: Iterable[Simulated]) -> "Summary":
        """Sum up these runs."""
        summary = cls()
        for run in runs:
            summary.add(run)
        return summary

    def add(self, run: Simulated) -> None:
        """Add one more run to the counts."""
        self.runs += 1
        self.is_replay = not run.was_judged_again
        self.interrupted += any(call.verdict in ("ask", "deny") for call in run.calls)
        self.delegated += run.delegated
        self.turns += run.turns
        self.turns_saved += run.turns_saved
        self.endings[run.status, run.reason] += 1
        self.details.setdefault((run.status, run.reason), shorten(run.detail, 160))
        if "triage" in run.run.state.nodes.values:
            [row] = by_theme([run.run])
            # No write is sent, so `done=` has nothing to verify.
            counts = {"tickets": 1, "resolved": row.resolved + row.answered, "escalated": row.escalated}
            self.themes.setdefault(row.theme, Counter()).update(counts)
        self.edges.update(run.edges)
        for call in run.calls:
            self.verdicts[call.verdict] += 1
            # A model can invent any number of names.
            tool = call.tool if call.tool in run.run.state.agent.nameable else "(other)"
            self.rules.update((call.verdict, tool, rule) for rule in call.rules)
        for record in run.run.state.calls.records.values():
            if record.result and record.result.outcome == "error" and record.result.value["code"] == NO_FIXTURE:
                self.unanswered[record.tool] += 1

    @property
    def judged(self) -> int:
        """The calls that reached the policy. With none, the runs say nothing about it."""
        return self.verdicts.total() - self.verdicts["invalid"] - self.verdicts["unknown"]

    def __str__(self) -> str:
        interrupted = f"of which {_share(self.interrupted, self.runs)} had a call asked about or denied"
        if not self.judged:
            interrupted = "in which no call reached the policy: it is untested"
        calls = ", ".join(f"{self.verdicts[each]:,} {each}" for each in ("allow", "ask", "deny", "invalid"))
        if self.verdicts["unknown"]:
            calls += f", {self.verdicts['unknown']:,} unknown"
        lines = [
            f"Runs: {self.runs:,}, {interrupted}",
            f"Calls: {calls}",
        ]
        if self.is_replay:
            turns = self.turns + self.turns_saved
            lines.append(f"Model turns: {turns:,}, of which {_share(self.turns_saved, turns)} saved by stopping early")
        if self.delegated:
            lines.append(f"Calls to sub-agents: {self.delegated:,}. What those did in turn was not judged.")
        endings = [
            (count, *ending, self.details[ending] if ending[0] == "failed" or ending[1] == "not_recorded" else "")
            for ending, count in self.endings.most_common()
        ]
        themes = [
            (n["tickets"], theme, *(f"{_share(n[each], n['tickets'])} {each}" for each in ("resolved", "escalated")))
            for theme, n in sorted(self.themes.items(), key=lambda item: -item[1]["tickets"])
        ]
        lines += _table("Endings" if self.is_replay else "Endings, as recorded", endings)
        lines += _table("Tickets by theme (resolved: completed, with no check of the outside world)", themes)
        titles = {"ask": "Asks", "deny": "Denials", "invalid": "Invalid calls"}
        for verdict, title in {**titles, "unknown": "Unknown, as a look-up had no recorded answer"}.items():
            rows = [(count, *key[1:]) for key, count in self.rules.most_common() if key[0] == verdict]
            lines += _table(f"{title}, by tool and rule", rows)
        lines += _table("Reads with no fixture", [(count, tool) for tool, count in self.unanswered.most_common()])
        return "\n".join(lines)


@dataclass
class Difference:
    """What changes when the same runs go through another policy. `str()` gives the report."""

    runs: int = 0
    changed: int = 0
    turns_saved: int = 0  # more than before
    endings: Counter[tuple[str, str]] = field(default_factory=Counter)  # by the ending before and after
    verdicts: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by tool, and verdict before and after
    examples: dict[tuple[str, ...], list[str]] = field(default_factory=dict)  # a few runs' ids for each of those

    def add(self, before: Simulated, after: Simulated) -> None:
        """Count how one recording's ending and verdicts differ between the two agents."""
        changes: list[tuple[str, ...]] = []
        old, new = (f"{each.status} ({each.reason})" for each in (before, after))
        if old != new:
            self.endings[old, new] += 1
            changes.append((old, new))
        for pair in zip_longest(before.calls, after.calls):
            old, new = (call.verdict if call else "not reached" for call in pair)
            if old == new == "ask":
                old, new = (call.label for call in pair)
            if old != new:
                change = (pair[0] or pair[1]).tool, old, new
                self.verdicts[change] += 1
                changes.append(change)
        for key in dict.fromkeys(changes):
            if len(ids := self.examples.setdefault(key, [])) < _EXAMPLES:
                ids.append(shorten(str(after.id), 60))
        self.runs += 1
        self.changed += bool(changes)
        self.turns_saved += after.turns_saved - before.turns_saved

    def __str__(self) -> str:
        lines = [f"Runs that change: {_share(self.changed, self.runs)}", f"Turns saved: {self.turns_saved:+,}"]
        tables: dict[str, Counter[Any]] = {"Endings that change": self.endings, "Verdicts that change": self.verdicts}
        for title, counts in tables.items():
            rows = [
                (count, *key[:-2], f"{key[-2]} -> {key[-1]}", f"such as {', '.join(self.examples[key])}")
                for key, count in counts.most_common()
            ]
            lines += _table(title, rows)
        return "\n".join(lines)


@dataclass
class Changes:
    """The past calls that a policy judges otherwise. `str()` gives the report."""

    calls: int = 0
    runs: int = 0  # those with a call that changes
    other_courses: int = 0  # runs that were under another graph, budget or flow
    verdicts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by tool and change
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # the first few calls of each

    @classmethod
    def of(cls, runs: Iterable[Simulated]) -> "Changes":
        """Count the verdicts that changed in these runs."""
        changes = cls()
        for run in runs:
            changes.add(run)
        return changes

    def add(self, run: Simulated) -> None:
        """Count the verdicts that changed in one more run."""
        changed = [(call.was, call) for call in run.calls if call.was and call.has_changed]
        self.calls += len(run.calls)
        self.runs += bool(changed)
        self.other_courses += run.had_another_course
        for was, call in changed:
            self.verdicts[key := (shorten(call.tool, 60), f"{was.label} -> {call.label}")] += 1
            if len(examples := self.examples.setdefault(key, [])) < _CALLS_SHOWN:
                why = f": {shorten('; '.join(call.reasons), 200)}" if call.reasons else ""
                examples.append(f"{shorten(str(run.id), 60)}  {shorten(readable(call.arguments), 120)}{why}")

    def __str__(self) -> str:
        lines = [f"Past calls judged otherwise: {_share(self.verdicts.total(), self.calls)} of {self.calls:,}"]
        lines[0] += f", in {self.runs:,} of the runs" if self.runs else ""
        for key, count in self.verdicts.most_common(_ROWS):
            lines.append(visible(f"  {count:,}  {'  '.join(key)}", keep=""))
            lines += [f"      {visible(each, keep='')}" for each in self.examples[key]]
            lines += [f"      and {count - _CALLS_SHOWN:,} more"] * (count > _CALLS_SHOWN)
        return "\n".join(lines)


def _share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.1%})" if whole else "0"


def _table(title: str, rows: Sequence[Sequence[object]]) -> Iterator[str]:
    if not rows:
        return
    cells = [[f"{row[0]:,}", *(visible(str(cell), keep="") for cell in row[1:])] for row in rows[:_ROWS]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield f"\n{title}"
    for count, *rest in cells:
        yield "  ".join(["", count.rjust(widths[0]), *map(str.ljust, rest, widths[1:])]).rstrip()
    if len(rows) > _ROWS:
        yield f"  and {len(rows) - _ROWS:,} more"
