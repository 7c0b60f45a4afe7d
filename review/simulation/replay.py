"""Replaying a recording: it supplies the user's turns, the model's and the tools' results."""

import inspect
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.agent import Agent
from ...core.clock import Clock
from ...core.conversation.model import ModelError, Prompt, Proposal, Reply
from ...core.conversation.transcript import estimate
from ...core.data.values import REMOVED
from ...core.graph.statuses import CONTINUED_BY_REPLY
from ...core.journal import events as e
from ...core.policy.call import Call, Parsed, ToolContext
from ...core.policy.tool import Tool
from ...core.principal import Principal
from ...core.state.definition import Definition
from ...core.state.run_state import RunState
from ...core.tasks.requests import Invoke
from ...nodes import call_model
from .answers import Answers, value_of
from .forms import RecordedCall
from .outcome import Simulated, Unanswered
from .outside import unchanged_rules
from .recordings import ModelTurn, Recording, Source, recordings_of
from .sandbox import Player, Sandbox, is_gateway


def simulate(agent: Agent, recordings: Source, principal: Principal | str = "user") -> Iterator[Simulated]:
    """Replay each run of a file, or of any iterable of recordings, on its own. An ask is taken as granted.

    No model, tool or callback of the agent's is called, and its store is not touched. Its rules do run, with
    its `deps`, and their look-ups are answered from the recording.
    A principal given by id alone has every scope that the tools name.
    """
    sandbox = Sandbox(agent, principal, clock=(clock := _StoppedClock()))
    kind = _GatewayReplay if is_gateway(agent.definition) else _Replay
    return (sandbox.play(kind(each, agent.definition, sandbox.reads, clock)) for each in recordings_of(recordings))


class _StoppedClock(Clock):
    """Time passes only for a recorded timer, so no verdict depends on how fast this machine is."""

    def __init__(self) -> None:
        self.start = self.time = time.time()

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return 0.0

    def sleep(self, seconds: float) -> None:
        pass


class _Replay(Player):
    def __init__(self, recording: Recording, own: Definition, reads: Mapping[str, Tool], clock: _StoppedClock) -> None:
        super().__init__(recording, reads)
        self._clock, clock.time = clock, recording.stored.began if recording.stored else clock.start
        self._rules = unchanged_rules(own, recording.stored) if recording.stored else {}
        self._wakings = deque(recording.wakings)
        # A dialogue from before there was a flow has the model make the calls that are now the flow's steps.
        self._steps = list(recording.steps or recording.calls)
        self._answers = Answers(reads)
        self._rest = deque(recording.turns[1:])
        self._calls: dict[str, RecordedCall] = {}
        self._cut_short = False  # the last turn's calls were not all answered
        self._left_at_hand_back = 0
        self._left_at_gap = -1
        self._unrecorded: str | None = None  # the node that wanted what no recording holds

    def turns_left(self) -> int:
        return 0 if self._unrecorded else sum(isinstance(turn, ModelTurn) for turn in self._rest)

    def before_step(self, state: RunState) -> list[e.Event]:
        if self._unrecorded:
            detail = f"The node {self._unrecorded} asks a model a question that is not recorded. Simulate it live."
            return [e.Stopped("cancelled", "not_recorded", detail, state.position.node)]
        self._take_step(state)
        said: list[e.Event] = []
        proposing = inspect.unwrap(state.agent.graph.nodes[state.position.node]) is call_model
        while proposing and self._rest and isinstance(self._rest[0], str):
            said.append(e.UserSpoke(str(self._rest.popleft())))
        # No guard may judge a result that was made up to let the turn's other calls be judged.
        if not self._rest and (proposing or (self._cut_short and not state.calls.open)):
            after = (
                "a message from the user"
                if said or state.conversation.has_new_message
                else "a turn that gave no final answer"
            )
            after = "calls that have no results" if self._cut_short else after
            said.append(
                e.Stopped("cancelled", "recording_ended", f"The recording ends on {after}.", state.position.node)
            )
        return said

    def after_stop(self, state: RunState) -> e.Event | None:
        if self._unrecorded and state.stop and state.stop.reason != "not_recorded":
            return e.Noted("")  # whatever the node made of the missing answer is not the agent's doing
        has_flow = state.agent.procedure is not None
        if has_flow and (woken := self._wake(state)):
            return woken
        while has_flow and self._rest and isinstance(self._rest[0], ModelTurn) and not self._rest[0].calls:
            self._rest.popleft()  # the stage has said what the recorded model did
        if not self._rest:
            return None
        hears = state.status in CONTINUED_BY_REPLY or (has_flow and state.status == "waiting")
        if hears and isinstance(self._rest[0], str):
            return e.UserSpoke(str(self._rest.popleft()))
        if state.status == "needs_user_input":
            return e.UserSpoke("Go on.")  # a check-in is an ask, so it is taken as granted
        return e.HandedBack("simulation", "Go on.") if self._is_handed_back(state) else None

    def _wake(self, state: RunState) -> e.Event | None:
        """The recording's next event or timer, if it came before the next turn and the run waits for such a thing."""
        played = len(self.recording.turns) - len(self._rest)
        procedure = state.agent.procedure
        signals, stage = (procedure.signals, procedure.stage(state.public)) if procedure else ({}, None)
        while self._wakings and self._wakings[0].after <= played:
            waking = self._wakings.popleft()
            for wait in state.nodes.open_waits.values():
                if waking.event is None and waking.stage == stage and wait.deadline is not None:
                    self._clock.time = max(self._clock.time, wait.deadline)
                    return e.Woken()
                if waking.event == wait.name and waking.event in signals:
                    decided = wait.id if wait.scope else None
                    name = f"recorded {len(self._wakings)}"
                    return e.Signalled(name, wait.name, waking.payload, content=name, at=self._clock.time, wait=decided)
        return None

    def is_stopped_by_a_gap(self, state: RunState) -> bool:
        if not (state.stop and state.stop.reason == "loop_detected") or len(self._rest) == self._left_at_gap:
            return False
        self._left_at_gap = len(self._rest)
        results = (record.result for record in state.calls.turn)
        return any(it and it.outcome == "denied" and it.value["error"] == "retryable" for it in results)

    def _is_handed_back(self, state: RunState) -> bool:
        """A dialogue has a person at hand, and so has a hand-over, so the calls after the escalation are judged too."""
        if not (state.stop and state.status == "escalated") or len(self._rest) == self._left_at_hand_back:
            return False
        self._left_at_hand_back = len(self._rest)
        attended = state.stop.reason == "handed_over" or any(isinstance(t, str) for t in self.recording.turns[1:])
        return attended and any(isinstance(turn, ModelTurn) and turn.calls for turn in self._rest)

    def asking(self, state: RunState, invoke: Invoke) -> Invoke:
        return Invoke(self._reply, (state, invoke.about), instant=True)

    def _reply(self, state: RunState, prompt: Prompt) -> Reply:
        turn = self._rest[0] if self._rest else None
        if prompt.system[:1] != (state.agent.system,) or not isinstance(turn, ModelTurn):
            self._unrecorded = state.position.node
            raise ModelError("The recording holds no answer to this.")
        self._rest.popleft()
        self._begin(state, {state.next_call_id(ahead): call for ahead, call in enumerate(turn.calls)})
        self._cut_short = not self._rest and any(it.result is None and not it.was_declined for it in turn.calls)
        written = estimate(turn.text) + sum(estimate(call.arguments) for call in turn.calls)
        calls = [Proposal(call.tool, call.arguments) for call in turn.calls]
        return Reply(turn.text, calls, input_tokens=prompt.tokens, output_tokens=written)

    def _begin(self, state: RunState, calls: dict[str, RecordedCall]) -> None:
        self._calls = calls
        self._answers.begin_turn(calls, state.agent.tools)

    def _take_step(self, state: RunState) -> None:
        """Pair the call of a flow's `Do` with the next recorded call of its tool."""
        for record in (it for it in state.calls.open.values() if it.is_step and it.id not in self._calls):
            recorded = next((it for it in self._steps if it.tool == record.tool), RecordedCall("", record.tool, "{}"))
            self._steps = [it for it in self._steps if it is not recorded]
            self._begin(state, {record.id: recorded})

    def result(self, state: RunState, call: Call, ctx: ToolContext) -> Any:
        recorded = self._calls.get(call.id)
        if recorded is None or recorded.result is None:
            return "[No result was recorded.]"
        for name, value in recorded.facts.items():
            if value is REMOVED:
                ctx.facts.pop(name, None)
            else:
                ctx.facts[name] = value
        return value_of(recorded, state.agent.tools[call.tool])

    def grants(self, call_id: str) -> bool:
        return not (call_id in self._calls and self._calls[call_id].was_declined)

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        if self._rules and invoke.about is None and invoke.args and isinstance(call := invoke.args[-1], Call):
            recorded, sentence = self._calls.get(call.id), self._rules.get(invoke.function)
            if recorded and sentence in recorded.rules:
                return Invoke(recorded.rules.get, (sentence,), instant=True)
        return super().wrap(state, invoke)

    def answer(self, call_id: str, read: Tool, arguments: Parsed) -> Any:
        if (recorded := self._answers.find(call_id, read.name, arguments.digest)) is None:
            raise Unanswered
        return value_of(recorded, read)


class _GatewayReplay(_Replay):
    """Delivers the recorded calls one at a time, as an outside loop would."""

    def __init__(self, recording: Recording, own: Definition, reads: Mapping[str, Tool], clock: _StoppedClock) -> None:
        super().__init__(recording, own, reads, clock)
        self._turn: deque[RecordedCall] = deque()

    def after_stop(self, state: RunState) -> e.Event | None:
        if state.status not in (*CONTINUED_BY_REPLY, "waiting"):
            return super().after_stop(state)
        while not self._turn:
            if woken := self._wake(state):
                return woken
            if not self._rest:
                return None
            if isinstance(turn := self._rest.popleft(), str):
                return e.UserSpoke(turn)
            self._turn.extend(turn.calls)
        call, call_id = self._turn.popleft(), state.next_call_id()
        self._begin(state, {call_id: call})
        return e.ModelReplied(calls=[(call_id, call.tool, call.arguments)])
