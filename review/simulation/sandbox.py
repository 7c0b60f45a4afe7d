"""An agent with its graph, policy and guards intact, and with nothing left in it that can have an effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...checkpointers import Memory
from ...core.agent import Agent
from ...core.calls.look_ups import as_source
from ...core.commands import Start
from ...core.conversation.model import Prompt
from ...core.data.plain import shorten
from ...core.data.visible import visible
from ...core.graph.edge import Edge
from ...core.journal import events as e
from ...core.policy.call import Call, Parsed, ToolContext
from ...core.policy.tool import Tool
from ...core.principal import MAX_NAME, Principal
from ...core.runs.run import Run, run_of
from ...core.runtime.observer import Observer
from ...core.runtime.resuming import go_on
from ...core.runtime.runner import Runner
from ...core.state.definition import Definition, sub_agent_of
from ...core.state.run_state import RunState
from ...core.tasks.drivers import drive
from ...core.tasks.requests import Invoke, Task
from ...gateway.deliveries import Periods
from .disarming import READS, Decided, disarmed
from .outcome import Simulated, Unanswered, verdicts
from .recordings import Recording


class Sandbox:
    """Plays one recording at a time, each on an empty store."""

    def __init__(self, agent: Agent, principal: Principal | str, **swaps: Any) -> None:
        own = agent.definition
        self._store = _Scratch()
        self._sub_agents = {name for name, tool in own.tools.items() if sub_agent_of(tool)}
        self._definition = disarmed(own, self._store, with_sub_agents=False, **swaps)
        self.reads = self._definition.cache[READS]
        scopes = {tool.scope for tool in own.tools.values() if tool.scope}
        self._principal = principal if isinstance(principal, Principal) else Principal(principal, scopes)

    def play(self, player: Player) -> Simulated:
        self._store.empty()
        return drive(self._play(player))

    def _play(self, player: Player) -> Task[Simulated]:
        recording, agent = player.recording, self._definition
        context = recording.context if recording.context.strip() not in ("", agent.instructions.strip()) else None
        by = recording.stored.principal if recording.stored else self._principal
        edges: list[Edge] = []
        runner = yield from Runner.open(agent, run_id_for(recording.id), [player])
        state = runner.state
        escalations: list[tuple[Run, int]] = []

        def work(runner: Runner) -> Task[None]:
            start = Start(run_id=state.id, text=str(recording.turns[0]), by=by, context=context)
            yield from start.record(runner)
            while True:
                if state.stop is None:
                    for event in player.before_step(state):
                        runner.journal.record(event)
                if state.stop is None:
                    if edge := (yield from runner.step()):
                        edges.append(edge)
                    continue
                if is_gateway(agent):  # it takes each call up once for each command, and each stop ends one
                    state.worker.scratch.clear()
                if answers := _answers(state, player):
                    yield from go_on(runner, state.stop.node, *answers)
                elif player.is_stopped_by_a_gap(state):
                    yield from go_on(runner, agent.graph.start, e.HandedBack("simulation", "Go on."))
                elif said := player.after_stop(state):
                    if isinstance(said, e.HandedBack):
                        escalations.append((run_of(state), player.turns_left()))
                    runner.journal.tick()
                    yield from go_on(runner, agent.graph.start, said)
                else:
                    return

        yield from runner.holding(work)
        run, saved = escalations[0] if escalations else (run_of(state), player.turns_left())
        calls, turns = (
            verdicts(state, state.view(Decided).rules),
            state.conversation.replies + player.turns_left() - saved,
        )
        delegated = sum(call.tool in self._sub_agents and call.verdict in ("allow", "ask") for call in calls)
        return Simulated(recording.id, run.status, run.reason, run.detail, calls, turns, saved, edges, run, delegated)


class Player(Observer):
    """Stands for the outside world during one run."""

    def __init__(self, recording: Recording, reads: Mapping[str, Tool]) -> None:
        self.recording, self._reads = recording, reads

    def result(self, state: RunState, call: Call, ctx: ToolContext) -> Any:
        """What the tool returns. It raises `Terminal` for an error."""
        raise NotImplementedError

    def answer(self, call_id: str, read: Tool, arguments: Parsed) -> Any:
        """What a look-up for that call gives. It raises `Terminal` for an error, and `Unanswered` if nothing says."""
        raise NotImplementedError

    def _look_up(self, call: Call) -> Any:
        if (read := self._reads.get(call.tool)) is None:  # a condition that is code has made a rule of its own
            raise Unanswered
        return self.answer(call.id.rpartition("/")[0], read, read.schema.parse(as_source(call.arguments)))

    def asking(self, state: RunState, invoke: Invoke) -> Invoke:
        """What to do in place of a request to a model."""
        return invoke

    def before_step(self, state: RunState) -> list[e.Event]:
        """What happens before the current node runs."""
        return []

    def after_stop(self, state: RunState) -> e.Event | None:
        """What a person says that makes the stopped run go on."""
        raise NotImplementedError

    def is_stopped_by_a_gap(self, state: RunState) -> bool:
        """Whether the stop comes from look-ups with no answer, and so is not the agent's doing."""
        return False

    def grants(self, call_id: str) -> bool:
        """What the person who is asked about a call says."""
        return True

    def turns_left(self) -> int:
        return 0

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        if isinstance(invoke.about, Call) and invoke.about.id not in state.calls.records:
            return Invoke(self._look_up, (invoke.about,), instant=True)
        if isinstance(invoke.about, Call):
            return Invoke(self.result, (state, invoke.about, *invoke.args), instant=True)
        if isinstance(invoke.about, Prompt):
            return self.asking(state, invoke)
        # An open effect is the intent of a node's own write, which this request would make.
        return Invoke(lambda: None, instant=True) if state.nodes.open_effects else invoke


def is_gateway(agent: Definition) -> bool:
    return any(isinstance(each, Periods) for each in agent.extensions)


def run_id_for(recording_id: object) -> str:
    return shorten(visible(str(recording_id), keep=""), MAX_NAME) or "run"


def _answers(state: RunState, player: Player) -> list[e.Event]:
    if state.status != "paused_for_approval":
        return []
    asked = [each.request for record in state.calls.open.values() for each in record.waiting]
    # One person cannot give two approvals of a call, so each is given by someone else.
    return [e.ApprovalAnswered(each.id, player.grants(each.call), f"simulation {each.id}", state.now) for each in asked]


class _Scratch(Memory):
    def empty(self) -> None:
        # A new store would need a new definition, and with it fresh digests of every tool.
        Memory.__init__(self)
