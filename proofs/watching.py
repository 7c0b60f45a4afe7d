"""Evaluating claims in a real run, with the runtime's own evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from ..core.calls.case import CallCase
from ..core.calls.look_ups import as_source
from ..core.calls.past import Past, identities
from ..core.calls.record import CallRecord
from ..core.data.decimals import EXACT
from ..core.data.plain import plain
from ..core.errors import Retryable, Terminal
from ..core.journal.events import CallFinished
from ..core.policy.call import Invalid
from ..core.policy.claim import Claim
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.rules.evaluation import Match, Program, Sum
from ..core.rules.shapes import Checker
from ..core.rules.values import UNKNOWN, known
from ..core.runtime.observer import Observer
from ..core.state.claims import is_about_a_stage
from ..core.state.definition import Definition
from ..core.state.fold import fold
from ..core.state.loading import load
from ..core.state.run_state import RunState
from ..core.tasks.drivers import drive
from ..core.tasks.requests import Invoke, ReadSubAgent, T, Task, resolved
from ..flows.journey import Entered
from ..guards.claims import Approved
from .conditions import with_terms
from .stand_ins import StandIns, is_the_applications


class Sighting(NamedTuple):
    """A call of a claim's tool was sent, or its stage was entered."""

    claim: Claim
    holds: bool | None  # None if it came out unknown


class _Sent(NamedTuple):
    tool: str
    family: str
    principal: str
    tenant: str | None
    at: float
    sums: set[Sum]


class Watcher(Observer):
    """It watches an agent that `stand_ins` made. An observer's errors are ignored, so it keeps its own in `errors`."""

    def __init__(self, agent: Definition, claims: Sequence[Claim], stand_ins: StandIns) -> None:
        self.stand_ins = stand_ins
        self.sightings: list[Sighting] = []
        self.errors: list[Exception] = []
        self.sent: dict[str, _Sent] = {}  # by idempotency key
        self._agent = agent
        self._claims = {
            it: None if it.condition is None else with_terms(stand_ins.rule(agent, it.condition).node) for it in claims
        }

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        record = state.calls.open.get(getattr(invoke.about, "id", ""))
        if record and not (record.child and record.child.length):  # a sub-agent that goes on is no new call
            self._look(state, record.tool, record, state.now)
        return invoke

    def saw(self, state: RunState, item: Any) -> None:
        if isinstance(item, Entered) and not state.started.depth:
            self._look(state, item.stage, None, item.at, until=(item, 1))
        elif isinstance(item, CallFinished):
            record = state.calls.records[item.call]
            if item.outcome == "ok" and state.tool(record).built_in:
                self._look(state, record.tool, record, state.now, until=(item, 0))
            if record.attempts.made and item.outcome != "ok":
                self.sent.pop(state.key(record.id), None)

    def _look(self, state: RunState, subject: str, record: CallRecord | None, now: float, until: Any = None) -> None:
        claims = [
            it for it in self._claims if it.subject == subject and is_about_a_stage(self._agent, it) == (record is None)
        ]
        try:
            if claims and until:  # the state has gone on since the event
                length = next(at for at in reversed(range(len(state.events))) if state.events[at] is until[0])
                parent, state = state.parent, fold(RunState(state.id, state.agent), state.events[: length + until[1]])
                state.parent, record = parent, record and state.calls.records[record.id]
            if claims:
                self._evaluate(claims, _Facts(self, state, record, now))
        except Exception as error:
            self.errors.append(error)

    def _evaluate(self, claims: Sequence[Claim], facts: _Facts) -> None:
        state, record, sums = facts.state, facts.record, set()
        for claim in claims:
            answer: Any = True
            if node := self._claims[claim]:
                program = Program(node, Checker(state.tool(record).parameters if record else None, self._agent.named))
                answer = program.evaluate(facts)
                sums |= {
                    added._replace(span=None) for each in program.sums.values() if (added := each(facts)) is not UNKNOWN
                }
            self.sightings.append(Sighting(claim, answer if type(answer) is bool else None))
        if record:
            who = state.principal
            self.sent[state.key(record.id)] = _Sent(
                record.tool, state.started.family, who.id, who.tenant, facts.at, sums
            )


class _Facts:
    """`rules.evaluation.Facts` describes these. A claim's totals are kept here, since the policy need not keep them."""

    def __init__(self, watcher: Watcher, state: RunState, record: CallRecord | None, at: float) -> None:
        self._watcher, self.state, self.record, self.at = watcher, state, record, at
        self._past = drive(_with_sub_agents(Past.of(state)))
        self.items: dict[int, Any] = {}
        self.steps = 0

    def argument(self, name: str) -> Any:
        return known(self.state.parsed(self.record).values.get(name)) if self.record else None

    def user(self) -> Any:
        return {"id": self.state.principal.id, "tenant": self.state.principal.tenant}

    def now(self) -> Any:
        return datetime.fromtimestamp(self.at, UTC)

    def holds(self, condition: Any) -> Any:
        assert self.record
        if isinstance(condition, Approved):
            granted = [it for it in self.record.approvals if it.answer and it.answer.granted]
            held = [scope for it in granted if it.request.scope for grant in it.grants for scope in grant.scopes]
            by_the_user = any(it.request.scope is None for it in granted)
            return any(map(condition.accepts, held)) or (by_the_user and condition.accepts(None))
        stand_ins = self._watcher.stand_ins
        original: Condition = condition.original
        asked = stand_ins.answers.get((self.state.id, self.record.id), ())
        same = [answer for other, answer in asked if type(other) is type(original) and other == original]
        if same or is_the_applications(original):
            return same[-1] if same else stand_ins.world.says(original)
        return drive(_with_sub_agents(resolved(original.finding(CallCase(self.state, self.record))))) is not None

    def look_up(self, tool: Tool, arguments: Mapping[str, Any]) -> Any:
        try:
            return known(plain(tool.function(**tool.schema.parse(as_source(arguments)).values)))
        except (Invalid, Retryable, Terminal):
            return UNKNOWN

    def past(self, op: str, match: Match, since: Match | None) -> Any:
        if op == "count":
            ahead = self.state.ahead_of(self.record) if self.record else ()
            same = [
                it
                for it in ahead
                if it.tool == match.tool and identities(self.state, it, match.names) == match.identities
            ]
            return self._past.count(match, since) + len(same)
        latest = self._past.latest(match, since)
        return bool(latest and latest.succeeded) if op == "called" else latest and known(latest.result)

    def total(self, added: Sum) -> Decimal:
        assert self.record
        who, (per, window), total = self.state.principal, added.span, added.amount
        for key, sent in self._watcher.sent.items():
            is_theirs = {"run": sent.family == self.state.started.family, "principal": sent.principal == who.id}
            if (
                (sent.tool, sent.tenant) == (self.record.tool, who.tenant)
                and key != self.state.key(self.record.id)
                and is_theirs.get(per, True)
                and (window is None or sent.at > self.at - window)
            ):
                for each in sent.sums:
                    total = EXACT.add(total, each.amount if (each.name, each.owner) == (added.name, added.owner) else 0)
        return total

    def rely_on(self, added: Sum, ceiling: Decimal) -> None:
        """A claim holds nothing back."""


def _with_sub_agents(task: Task[T]) -> Task[T]:
    answer = None
    while True:
        try:
            request = task.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        assert isinstance(request, ReadSubAgent)
        record = request.parent.calls.records[request.call_id]
        answer = yield from load(request.parent.agent.child(record.tool), record.child.run)
