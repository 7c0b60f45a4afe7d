"""The node that does what the run's stage asks: let the model speak, make a call, wait, or end."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal

from ..core.calls.look_ups import as_source
from ..core.data.plain import plain
from ..core.data.values import copied
from ..core.errors import log
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.journal import events as e
from ..core.policy.case import Undecided
from ..core.rules.values import as_duration, as_time
from ..core.tasks.requests import Current, Task
from ..guards.terms import Term
from ..nodes.decide_stop import objection_to
from .journey import Prepared
from .moving import Mover, Stuck
from .procedure import waits_for
from .stages import MAX_SECONDS, Do, End, Say, Talk, Wait, seconds_of

MAX_MOVES = 1000  # in a row, with no pause, no event and no reply of the model's

Followed = Step[
    Literal[
        "message", "talk", "do", "question", "waiting", "completed", "blocked", "escalated", "failed", "unavailable"
    ]
]


@node(Marks("propose"))
def follow_flow(state: State) -> Task[Followed]:
    """Move through the flow until a stage needs the model, a call, or something from outside."""
    follower = _Follower(state)
    if follower.journey.visit is None:
        yield from follower.enter(follower.flow.start)
    try:
        while (step := (yield from follower.follow())) is None:
            pass
    except Stuck as stuck:
        return Step("unavailable", reason=stuck.reason, detail=stuck.detail, output="", resumable=True)
    return step


class _Follower(Mover):
    """Each method gives the node's step, or None if the stage must be looked at again."""

    def follow(self) -> Task[Followed | None]:
        if self.journey.unreviewed:
            yield from self.review()
        if self.journey.moves > MAX_MOVES:
            return self._spinning(f"made {MAX_MOVES:,} moves in a row")
        if isinstance(stage := self.stage, Do):
            return (yield from self._do(stage))
        return (yield from self._end(stage) if isinstance(stage, End) else self._converse(stage))

    def _spinning(self, how: str) -> Followed:
        return Step("escalated", reason="loop_detected", detail=f"The flow {how}, without waiting.", output="")

    def _talk(self) -> Followed:
        return Step("message" if self.state.has_new_message else "talk")

    def _do(self, stage: Do) -> Task[Followed]:
        tool = self.flow.tool_of(stage)
        if (prepared := self.journey.prepared) is None:
            try:
                prepared = Prepared(as_source((yield from self.reading().fields(tool, stage.arguments))))
            except Undecided as unknown:
                raise Stuck.on(unknown, f"what {tool.name} is to be called with") from None
            yield prepared
        return Step("do", e.CallPlanned(self.state.next_call_id(), tool.name, prepared.arguments, is_step=True))

    def _end(self, stage: End) -> Task[Followed | None]:
        agent = self.run.agent
        if self.journey.is_mid_turn:
            return self._talk()
        if not self.journey.is_introduced:
            words = yield from self._words(stage)
            if words is None and agent.has_model:
                return self._talk()
            if agent.done and stage.status == "completed" and (why := (yield from objection_to(self.run, words))):
                return Step("escalated", reason="unproven", detail=f"The flow reached {stage.name}, but {why}")
            yield e.Said(words or "")
        elif self.journey.is_handed_back:
            if (yield from self.take("handed_back")):
                return None
            if stage.status != "escalated" and agent.has_model:
                return self._talk()
        if self.journey.message == "unanswered":
            if (yield from self.take("message")):
                return None
            if agent.has_model:
                return self._talk()
        visit = self.journey.visit
        came_by = f', from {visit.source} on "{visit.outcome}"' if visit and visit.source else ""
        return Step(stage.status, reason=stage.name, detail=f"The flow reached {stage.name}{came_by}.", output="")

    def _converse(self, stage: Talk | Wait) -> Task[Followed | None]:
        """Messages, events and the deadline count in the order of their times."""
        if self.journey.prepared is None:
            yield (yield from self._prepare(stage))
        yield from self._open_wait(stage)
        journey, has_model = self.journey, self.run.agent.has_model
        if journey.is_mid_turn:
            return self._talk()
        assert journey.prepared
        deadline, signal = journey.prepared.deadline, self._next_event(stage)
        due_at = deadline if deadline is not None and deadline <= self.run.now else math.inf
        signal_at = signal.at if signal else math.inf
        can_act = bool(self.flow.tools_of[stage.name] or self.flow.exits_of[stage.name])
        must_answer = has_model and (journey.message == "unanswered" or (journey.message == "noted" and can_act))
        if not (must_answer and journey.message_at < min(due_at, signal_at)):
            if signal and signal_at < due_at:
                yield from (e.Woken(), e.SignalTaken(signal.id))
                return None
            if due_at < math.inf:
                has_earlier_mail = yield from (yield Current()).has_mail_before(due_at)
                return self._rest(stage) if has_earlier_mail else (yield from self._time_out(stage))
        if (
            not journey.is_introduced
            and isinstance(stage, Wait)
            and (words := (yield from self._words(stage))) is not None
        ):
            yield e.Said(words)
        journey = self.journey
        if has_model and (must_answer or journey.is_handed_back or not journey.is_introduced):
            return self._talk()
        return self._rest(stage)

    def _time_out(self, stage: Talk | Wait) -> Task[Followed | None]:
        if stage.name in self.journey.timed_out:
            return self._spinning(f"came back to {stage.name} after its time had run out")
        if self.journey.has_rested:  # a timer that was never waited for could renew the budget for ever
            yield e.Woken()
        if self.run.agent.has_model:
            yield e.Noted(f"The time for {stage.name} has run out.")
        yield from self.take("timeout")
        return None

    def _rest(self, stage: Talk | Wait) -> Followed:
        if self._waits(stage):
            return Step("waiting", reason=stage.name, detail=waits_for(stage, self.journey), output="")
        return Step("question", detail=waits_for(stage, self.journey), output="")

    def _waits(self, stage: Talk | Wait) -> bool:
        """A sub-agent's call stays open until its flow ends, or else nothing would see to its timer or its writes.

        One that was handed the conversation, and has neither, simply asks the user.
        """
        if isinstance(stage, Wait) or not (parent := self.run.parent):
            return isinstance(stage, Wait)
        reports = (each.child for each in parent.calls.open.values() if each.child)
        has_conversation = any(each.run == self.run.id and each.hears_user for each in reports)
        return stage.timeout is not None or bool(self.journey.writes) or not has_conversation

    def _prepare(self, stage: Talk | Wait) -> Task[Prepared]:
        reading, visit, match = self.reading(), self.journey.visit, None
        assert visit
        try:
            if isinstance(stage, Wait) and stage.event and stage.match:
                match = copied((yield from reading.fields(self.flow.events[stage.event], stage.match)), plain)
            if isinstance(stage.timeout, Term):
                return Prepared("", _instant((yield from reading.value(stage.timeout)), visit.at), match)
        except Undecided as unknown:
            raise Stuck.on(unknown, f"what {stage.name} waits for") from None
        return Prepared("", None if stage.timeout is None else visit.at + seconds_of(stage.timeout), match)

    def _open_wait(self, stage: Talk | Wait) -> Task[None]:
        """An ending closes the wait, so a run that is handed back opens it again, with the same deadline."""
        run, journey = self.run, self.journey
        if (stage.timeout is None and not self._waits(stage)) or self._wait_id():
            return
        assert journey.prepared
        event = self.flow.events[stage.event] if isinstance(stage, Wait) and stage.event else None
        yield e.WaitOpened(
            id=run.key(f"wait {len(run.nodes.waits)}")[:16],
            name=event.name if event else "timer" if stage.timeout is not None else "question",
            text=waits_for(stage, journey),
            scope=event.scope if event else None,
            deadline=journey.prepared.deadline,
            commands=["signal"] if event else ["reply"] if isinstance(stage, Talk) and run.parent else [],
            needs_person=bool(event.scope) if event else isinstance(stage, Talk) and run.parent is not None,
            form=event.parameters if event and event.scope else None,
        )

    def _wait_id(self) -> str | None:
        return next((it.id for it in self.run.nodes.open_waits.values() if "answer" not in it.commands), None)

    def _next_event(self, stage: Talk | Wait) -> e.Signalled | None:
        """The earliest kept event that this visit takes. A decision counts only for the wait that it was given to."""
        if not (isinstance(stage, Wait) and stage.event):
            return None
        kept = (it for it in self.journey.kept.values() if it.wait is None or it.wait in self.journey.waits)
        fitting = (it for it in kept if self.procedure.awaits(self.state, it.name, it.payload))
        return min((it for it in fitting if bool(it.wait) == bool(stage.by)), key=lambda it: it.at, default=None)

    def _words(self, stage: Wait | End) -> Task[str | None]:
        """What the stage says. It is None if the model must find the words, as it must if a term is unknown."""
        if not isinstance(stage.say, Say):
            return stage.say
        try:
            values: Mapping[str, Any] = yield from self.reading().value(stage.say.terms)
            return stage.say.template.format_map(values)
        except (Undecided, ValueError, TypeError) as error:
            log.warning("The words of %s in run %s cannot be filled in: %r", stage.name, self.run.id, error)
            return None


def _instant(value: Any, entered_at: float) -> float:
    """When a timer's term says that it fires. A date stands for its first moment, in UTC."""
    if isinstance(moment := as_time(value), date):
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)
        return min(max(moment.timestamp(), 0.0), entered_at + MAX_SECONDS)
    if isinstance(value, timedelta | str) and isinstance(duration := as_duration(value), timedelta):
        return entered_at + min(max(duration.total_seconds(), 0.0), MAX_SECONDS)
    raise Undecided(False)
