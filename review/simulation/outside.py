"""The outside world as a stored run recorded it: the answers to look-ups, and to the rules that are code."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...core.calls.invoking import CALLBACK_TIMEOUT
from ...core.calls.look_ups import as_source
from ...core.errors import Retryable, RunNotFound, Terminal
from ...core.journal import events as e
from ...core.policy.call import Call, Invalid
from ...core.state.definition import Definition
from ...core.state.run_state import RunState
from ...core.tasks.drivers import WaitForJob, drive
from ...core.tasks.requests import Invoke, ReadSubAgent, Stored, T, Task, TimedOut, Together
from ...guards.conditions.rule import Rule
from .disarming import READS
from .outcome import NO_ANSWER, Unanswered
from .stored import StoredRun


def unchanged_rules(agent: Definition, stored: StoredRun) -> dict[Callable[..., Any], str]:
    """The sentence of each `@rule` whose code is what it was in that run, by its function."""
    if "rules" not in agent.cache:
        rules = (it for tool in agent.tools.values() for it in tool.conditions if isinstance(it, Rule))
        agent.cache["rules"] = [(it.function, it.sentence, it.outline()["code"]) for it in rules]
    return {function: sentence for function, sentence, code in agent.cache["rules"] if code in stored.policies}


class RecordedWorld:
    """Meets the requests of a judgement. It is told each event of the run as that is folded."""

    def __init__(self, stored: StoredRun, own: Definition, state: RunState, parent: RecordedWorld | None) -> None:
        self._stored, self._own, self._state, self._parent = stored, own, state, parent
        self._reads = state.agent.cache[READS]
        self._unchanged = unchanged_rules(own, stored)
        self._held: dict[tuple[str, str], bool] = {}  # by call and sentence
        # The latest answer of each read, by its tool and the digest of its arguments. A family shares them.
        self._answers: dict[tuple[str, str], e.LookedUp] = parent._answers if parent else {}
        self.sub_agents: dict[str, RunState] = parent.sub_agents if parent else {}
        self._missing: dict[str, None] = {}

    def saw(self, event: e.Event) -> None:
        if isinstance(event, e.RuleJudged):
            self._held[event.call, event.rule] = event.held
        elif self._reads and (answer := self._answer_in(event)):
            with suppress(Invalid):
                self._answers[answer.tool, self._reads[answer.tool].schema.parse(answer.arguments).digest] = answer

    def _answer_in(self, event: e.Event | None) -> e.LookedUp | None:
        if isinstance(event, e.CallFinished) and event.outcome in ("ok", "error"):
            record, error = self._state.calls.records[event.call], event.value if event.outcome == "error" else {}
            if error.get("error") != "retryable":
                event = e.LookedUp(event.call, record.tool, record.source, event.value, error.get("code"))
        return event if isinstance(event, e.LookedUp) and event.tool in self._reads else None

    def perform(self, task: Task[T]) -> tuple[T, Iterable[str]]:
        """The task's value, and the look-ups that it wanted and the run does not hold."""
        self._missing = {}
        return self._run(task), self._missing

    def _run(self, task: Task[T]) -> T:
        value: Any = None
        error: Exception | None = None
        while True:
            try:
                request = task.send(value) if error is None else task.throw(error)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                value, error = self._meet(request), None
            except Exception as raised:
                error = raised

    def _meet(self, request: Any) -> Any:
        match request:
            case Stored(method, args):
                return method(*args)
            case Together(tasks):
                return [self._run(each) for each in tasks]
            case ReadSubAgent(parent, call_id):
                if (run := parent.calls.records[call_id].child.run) not in self.sub_agents:
                    raise RunNotFound(f"The run {run} of a sub-agent is not recorded.")
                return self.sub_agents[run]
            case Invoke(about=Call() as call):
                return self._look_up(call)
            case Invoke(function, (context, call)):
                if (key := (call.id, self._unchanged.get(function, ""))) in self._held:
                    return self._held[key]
                return drive(_called(replace(request, args=(replace(context, deps=self._deps), call))))
            case e.LookedUp(error=code) if code == NO_ANSWER:
                self._missing[f"{request.tool} {request.arguments}"] = None
        return None

    @cached_property
    def _deps(self) -> Any:
        """They are made only for a rule that has to run."""
        if self._own.deps:
            return drive(_called(Invoke(self._own.deps, (self._state.principal,))))
        return self._parent._deps if self._parent else None

    def _look_up(self, call: Call) -> Any:
        if (read := self._reads.get(call.tool)) is None:  # a condition that is code has made a rule of its own
            raise Unanswered
        wanted, record = read.schema.parse(as_source(call.arguments)), self._state.calls.records[call.id.split("/")[0]]
        answer = self._answers.get((call.tool, wanted.digest))
        if answer is None and record.tool == call.tool and self._state.parsed(record).digest == wanted.digest:
            answer = self._answer_in(self._results.get(record.id))  # a read that looks itself up
        if answer is None:
            raise Unanswered
        if answer.error:
            raise (Retryable if answer.is_outage else Terminal)("It failed.", code=answer.error)
        return answer.value

    @cached_property
    def _results(self) -> dict[str, e.CallFinished]:
        return {each.call: each for each in self._stored.events if isinstance(each, e.CallFinished)}


def _called(invoke: Invoke) -> Task[Any]:
    job, until = (yield invoke), time.monotonic() + CALLBACK_TIMEOUT
    while not job.done:
        if (left := until - time.monotonic()) <= 0:
            raise TimedOut(f"no answer in {CALLBACK_TIMEOUT:g} seconds")
        yield WaitForJob(left)
    if job.error:
        raise job.error
    return job.value
