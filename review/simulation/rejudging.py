"""Judging a stored run's calls again, each at the moment and on the state at which it was judged then.

The journal is folded under the new agent. Wherever it holds a verdict, the new policy is asked for its own first. The
runs of a history are folded side by side, in the order of time, so that each sees the others' totals as they stood.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from ...core.agent import Agent
from ...core.calls import refusals, repeats, totals
from ...core.calls.judging import assess
from ...core.calls.record import CallRecord
from ...core.errors import DamagedJournal
from ...core.journal import events as e
from ...core.runs.run import run_of
from ...core.state.definition import Definition
from ...core.state.fold import fold
from ...core.state.run_state import RunState
from ...core.storage import Claim
from .disarming import Decided, disarmed
from .ledgers import PastLedgers
from .outcome import Simulated, Verdict, who
from .outside import RecordedWorld
from .stored import Export, History, StoredRun

_SEVERITY = ["allow", "ask", "unknown", "deny", "invalid"]
# The codes that a policy gives. A person's denial, a node's and a cut-off reply are not verdicts.
_VERDICTS: dict[str, Any] = {
    **dict.fromkeys(["missing_scope", "not_offered", "denied_by_policy", "policy_error", "already_denied"], "deny"),
    **dict.fromkeys(["invalid_arguments", "unknown_tool"], "invalid"),
}
_ROUNDING = 0.0005  # of the time in a `Moved`
_TOO_EARLY = "Its rules would have had it wait for a call that had not ended."


def rejudge(agent: Agent, export: Export | History | None = None) -> Iterator[Simulated]:
    """Judge the calls of the agent's stored runs, or of an export, by its present policy. Each verdict has a `was`.

    The runs come in the order in which they last moved. No model or tool is called, and nothing is stored.
    """
    if not isinstance(export, History):
        export = History.of_store(agent.definition) if export is None else History.of_export(export)
    return judged_in_order(agent.definition, export, PastLedgers(export.others))


def judged_in_order(own: Definition, history: History, ledgers: PastLedgers) -> Iterator[Simulated]:
    agent, places = disarmed(own, ledgers), count()
    queue: list[tuple[float, int, _Past]] = []
    waiting = iter(history)
    stored = next(waiting, None)
    while queue or stored:
        if stored and (not queue or stored.began < queue[0][0]):
            heapq.heappush(queue, (stored.began, next(places), _Past(stored, own, agent, ledgers)))
            stored = next(waiting, None)
            continue
        time, place, past = heapq.heappop(queue)
        try:
            if past.time <= time and not past.is_over:  # or else its parent has moved it on
                past.step()
                if past.is_over and past.root is past:
                    yield past.simulated()
        except DamagedJournal as error:
            past.root.abandon()
            history.refuse(past.root.stored.id, error)
        for each in [*past.take_new_children(), past]:
            if not each.is_over:
                heapq.heappush(queue, (each.time, place if each is past else next(places), each))


@dataclass
class _Call:
    """A call may be judged several times, such as before and after an approval. Its strictest verdict counts."""

    was: Verdict
    now: Verdict | None = None
    claims: Sequence[Claim] | None = None


class _Past:
    """One run, folded up to `time`."""

    def __init__(
        self, stored: StoredRun, own: Definition, agent: Definition, ledgers: PastLedgers, parent: _Past | None = None
    ) -> None:
        self.stored, self._own, self._ledgers = stored, own, ledgers
        self.state = RunState(stored.id, agent)
        self.state.parent = parent.state if parent else None
        self.root: _Past = parent.root if parent else self
        self.calls: dict[tuple[str, str], _Call] = parent.calls if parent else {}  # by run and call
        self._world: RecordedWorld = RecordedWorld(stored, own, self.state, parent._world if parent else None)
        self._children: dict[str, _Past] = {}
        self._new_children: list[_Past] = []
        self._lost_children: set[str] = set()  # their runs are not recorded, or the agent no longer has them
        # A fork begins with a copy of its source's events, whose calls are not its own.
        self._is_copy: bool = stored.fork is not None or bool(parent and parent._is_copy)
        self._next, self.time = 0, stored.began

    @property
    def is_over(self) -> bool:
        return self._next == len(self.stored.entries)

    def abandon(self) -> None:
        for each in self._family():
            each._next = len(each.stored.entries)

    def take_new_children(self) -> list[_Past]:
        new, self._new_children = self._new_children, []
        return new

    def step(self) -> None:
        """Fold one commit."""
        for event in self.stored.entries[self._next]:
            self.state.now = self._ledgers.now = max(self.time, _exact_time(event) or 0)
            try:
                self._take(event)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise DamagedJournal(f"The journal of run {self.stored.id} is damaged: {error!r}.") from None
        self._next += 1
        if not self.is_over:
            self.time = max(self.time, _time_of(self.stored.entries[self._next]))

    def _take(self, event: e.Event) -> None:
        state = self.state
        if isinstance(event, e.ChildReported):
            self._follow(event)
        if not self._is_copy:
            self._judge_before(event)
            self._ledgers.add(self._rows_for(event))
        fold(state, [event])
        self._world.saw(event)
        self._is_copy = self._is_copy and event is not self.stored.fork

    def _follow(self, report: e.ChildReported) -> None:
        """Begin a sub-agent's run, or bring it up to where its parent heard from it."""
        if report.run not in self._children:
            tool, stored = self.state.calls.records[report.call].tool, self.stored.sub_agents.get(report.run)
            if not (stored and getattr(self._own.tools.get(tool), "agent", None)):
                self._lost_children.update([] if self._is_copy else [report.run])
                return
            child = _Past(stored, self._own.child(tool), self.state.agent.child(tool), self._ledgers, self)
            self._children[report.run], self._world.sub_agents[report.run] = child, child.state
            self._new_children += [] if self._is_copy else [child]
        child = self._children[report.run]
        while len(child.state.events) < report.length and not child.is_over:
            child.step()

    def _judge_before(self, event: e.Event) -> None:
        if not isinstance(event, e.CallAllowed | e.ApprovalRequested | e.CallStarted | e.CallFinished):
            return
        record, key = self.state.calls.records[event.call], (self.stored.id, event.call)
        call, was = self.calls.get(key), _recorded(event, record)
        if was:
            call = self.calls.setdefault(key, _Call(was))
            call.was = _stricter(call.was, was)
        is_owed = call and call.now is None and (isinstance(event, e.CallStarted) or record.phase == "permitted")
        if call and (was or is_owed) and (now := self._verdict(record)):
            call.now = _stricter(call.now or now, now)
            if call.now.verdict in ("deny", "invalid") and record.judgement:
                record.judgement.tallies.clear()

    def _verdict(self, record: CallRecord) -> Verdict | None:
        """What the policy says of the call now. It is None if another call would have to run first."""
        asked, record.asked = record.asked, None  # whoever the old policy asked would otherwise be asked again
        found, missing = self._world.perform(assess(self.state, record))
        record.asked = asked
        held = self.state.view(Decided).rules
        denying, asking = (tuple(held.pop((record.id, each), ())) for each in ("deny", "ask"))
        if found is None:
            return None
        verdict = Verdict(record.tool, "allow", record.arguments)
        if not isinstance(found, e.CallFinished):
            reasons = tuple(dict.fromkeys(reason for need in found.needs.values() for reason in need.reasons))
            asks = tuple(sorted(who(scope, need.people) for scope, need in found.needs.items()))
            rules = asking or reasons
            return replace(verdict, verdict="ask", rules=rules, reasons=reasons, asks=asks) if asks else verdict
        if found.outcome == "replayed":
            return verdict
        if missing and found.value["error"] == "retryable":
            reasons = tuple(f"The look-up {each} had no recorded answer." for each in missing)
            return replace(verdict, verdict="unknown", rules=denying or ("a total",), reasons=reasons)
        code = found.value["code"]
        rules = denying if code == "denied_by_policy" and denying else (code,)
        return replace(verdict, verdict=_VERDICTS[code], rules=rules, reasons=(found.value["message"],))

    def _rows_for(self, event: e.Event) -> Sequence[Claim]:
        """What an event would have put in the ledgers, under the new policy's keys and totals."""
        state, records = self.state, self.state.calls.records
        match event:
            case e.CallStarted():
                return [replace(row, at=state.now) for row in self._claims(records[event.call])]
            case e.AttemptRefused() if records[event.call].attempts.unknown == 1:
                return self._releases(records[event.call])
            case e.CallFinished(outcome="ok" | "error") if not records[event.call].attempts.intent:
                return self._claims(records[event.call])  # a read, which a new total may count
            case e.CallFinished() if event.outcome != "ok" and records[event.call].attempts.made:
                return self._releases(records[event.call])
            case e.ApprovalAnswered(granted=False):
                asked = state.calls.approvals[event.id].request
                record = records[asked.call]
                return [*refusals.of_exact_call(state, record), *refusals.of_denial(state, record, asked.scope)]
            case e.CallRewritten() if event.by:
                record = records[event.call]
                return refusals.of_edit(state, record, CallRecord(record.id, record.tool, event.arguments), event.scope)
        return ()

    def _claims(self, record: CallRecord) -> Sequence[Claim]:
        call, state = self.calls.get((self.stored.id, record.id)), self.state
        if not (call and call.now) or call.now.verdict in ("deny", "invalid"):
            return ()
        if call.claims is None or not record.attempts.unknown:
            is_once = state.is_write(record) and not state.tool(record).repeatable
            call.claims = [*totals.claims(state, record), *([repeats.claim(state, record)] if is_once else [])]
        return call.claims

    def _releases(self, record: CallRecord) -> list[Claim]:
        call = self.calls.get((self.stored.id, record.id))
        return [replace(it, at=self.state.now, note="", released=True) for it in (call and call.claims) or ()]

    def _family(self) -> Iterator[_Past]:
        yield self
        for child in self._children.values():
            yield from () if child._is_copy else child._family()

    def simulated(self) -> Simulated:
        for each in self._family():  # a sub-agent may have gone on since its parent last heard from it
            while not each.is_over:
                each.step()
        calls = [
            replace(it.now or replace(it.was, verdict="unknown", rules=("a wait",), reasons=(_TOO_EARLY,)), was=it.was)
            for it in self.calls.values()
        ]
        run, family = run_of(self.state), list(self._family())
        return Simulated(
            self.stored.id,
            run.status,
            run.reason,
            run.detail,
            calls,
            self.state.conversation.replies,
            turns_saved=0,
            edges=(),
            run=run,
            delegated=sum(len(each._lost_children) for each in family),
            was_judged_again=True,
            had_another_course=any(each.stored.had_another_course(each._own) for each in family),
        )


def _recorded(event: e.Event, record: CallRecord) -> Verdict | None:
    """The verdict that an event stands for, if it stands for one."""
    match event:
        case e.CallAllowed() | e.CallFinished(outcome="replayed"):
            return Verdict(record.tool, "allow", record.arguments)
        case e.ApprovalRequested():
            asks = (who(event.scope, event.people),)
            return Verdict(record.tool, "ask", record.arguments, reasons=tuple(event.reasons), asks=asks)
        case e.CallFinished(outcome="denied" | "invalid", value=error) if error["code"] in _VERDICTS:
            if not error["message"].startswith("It is denied because its preview"):  # no preview runs here
                return Verdict(record.tool, _VERDICTS[error["code"]], record.arguments, reasons=(error["message"],))
    return None


def _stricter(first: Verdict, second: Verdict) -> Verdict:
    if first.verdict == second.verdict:
        return replace(first, asks=tuple(sorted({*first.asks, *second.asks})))
    return max(first, second, key=lambda each: _SEVERITY.index(each.verdict))


def _exact_time(event: e.Event) -> float | None:
    """The worker's time at an event. That of a message or a signal is when it came, and may be long before."""
    has_it = isinstance(event, e.ApprovalRequested | e.ApprovalAnswered | e.CallStarted | e.CallRewritten)
    return getattr(event, "at", None) if has_it else None


def _time_of(entry: Sequence[e.Event]) -> float:
    times = [*filter(None, map(_exact_time, entry))] or [it.at - _ROUNDING for it in entry if isinstance(it, e.Moved)]
    return min(times, default=0.0)
