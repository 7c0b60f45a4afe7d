"""An agent with its graph, policy and guards intact, and with nothing left in it that can have an effect."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from ...checkpointers import Memory
from ...core.agent import Agent
from ...core.commands import Start
from ...core.conversation.model import Prompt
from ...core.data.plain import shorten
from ...core.data.visible import visible
from ...core.errors import Terminal
from ...core.graph.edge import Edge
from ...core.journal import events as e
from ...core.policy.call import Call, ToolContext
from ...core.policy.case import Case
from ...core.policy.condition import Condition, Formula
from ...core.policy.tool import Tool
from ...core.principal import MAX_NAME, Principal
from ...core.runs.run import Run, run_of
from ...core.runtime.observer import Observer
from ...core.runtime.resuming import go_on
from ...core.runtime.runner import Runner
from ...core.state.definition import AgentTool, sub_agent_of
from ...core.state.run_state import RunState
from ...core.tasks.drivers import drive
from ...core.tasks.requests import Invoke, Task, resolved
from .outcome import Simulated, verdicts
from .recordings import Recording


class Sandbox:
    """Plays one recording at a time, each on an empty store."""

    def __init__(self, agent: Agent, principal: Principal | str, **swaps: Any) -> None:
        own = agent.definition
        self._store = _Scratch()
        self._sub_agents = {name for name, tool in own.tools.items() if sub_agent_of(tool)}
        tools = {name: tool if tool.built_in else _disarmed(tool) for name, tool in own.tools.items()}
        silenced: dict[str, Any] = {"done": None, "on_wait": None, "observers": (), "retrieve": ()}
        self._definition = replace(own, tools=tools, checkpointer=self._store, **silenced | swaps)
        scopes = {tool.scope for tool in tools.values() if tool.scope}
        self._principal = principal if isinstance(principal, Principal) else Principal(principal, scopes)

    def play(self, player: Player) -> Simulated:
        self._store.empty()
        return drive(self._play(player))

    def _play(self, player: Player) -> Task[Simulated]:
        recording, agent = player.recording, self._definition
        context = recording.context if recording.context.strip() not in ("", agent.instructions.strip()) else None
        edges: list[Edge] = []
        runner = yield from Runner.open(agent, run_id_for(recording.id), [player])
        state = runner.state
        escalations: list[tuple[Run, int]] = []

        def work(runner: Runner) -> Task[None]:
            start = Start(run_id=state.id, text=str(recording.turns[0]), by=self._principal, context=context)
            yield from start.record(runner)
            while True:
                if state.stop is None:
                    for event in player.before_step(state):
                        runner.journal.record(event)
                if state.stop is None:
                    if edge := (yield from runner.step()):
                        edges.append(edge)
                elif grants := _grants(state):
                    yield from go_on(runner, state.stop.node, *grants)
                elif said := player.after_stop(state):
                    if isinstance(said, e.HandedBack):
                        escalations.append((run_of(state), player.turns_left()))
                    yield from go_on(runner, agent.graph.start, said)
                else:
                    return

        yield from runner.holding(work)
        run, saved = escalations[0] if escalations else (run_of(state), player.turns_left())
        calls, turns = (
            verdicts(state, state.view(_Held).sentences),
            state.conversation.replies + player.turns_left() - saved,
        )
        delegated = sum(call.tool in self._sub_agents and call.verdict in ("allow", "ask") for call in calls)
        return Simulated(recording.id, run.status, run.reason, run.detail, calls, turns, saved, edges, run, delegated)


class Player(Observer):
    """Stands for the outside world during one run."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def result(self, state: RunState, call: Call, ctx: ToolContext) -> Any:
        """What the tool returns. It raises `Terminal` for an error."""
        raise NotImplementedError

    def asking(self, state: RunState, invoke: Invoke) -> Invoke:
        """What to do in place of a request to a model."""
        return invoke

    def before_step(self, state: RunState) -> list[e.Event]:
        """What happens before the current node runs."""
        return []

    def after_stop(self, state: RunState) -> e.Event | None:
        """What a person says that makes the stopped run go on."""
        raise NotImplementedError

    def turns_left(self) -> int:
        return 0

    def wrap(self, state: RunState, invoke: Invoke) -> Invoke:
        if isinstance(invoke.about, Call):
            return Invoke(self.result, (state, invoke.about, *invoke.args), instant=True)
        if isinstance(invoke.about, Prompt):
            return self.asking(state, invoke)
        # An open effect is the intent of a node's own write, which this request would make.
        return Invoke(lambda: None, instant=True) if state.nodes.open_effects else invoke


def run_id_for(recording_id: object) -> str:
    return shorten(visible(str(recording_id), keep=""), MAX_NAME) or "run"


def _grants(state: RunState) -> list[e.Event]:
    if state.status != "paused_for_approval":
        return []
    asked = [each.request for record in state.calls.open.values() for each in record.waiting]
    # One person cannot give two approvals of a call, so each is given by someone else.
    return [e.ApprovalAnswered(each.id, True, f"simulation {each.id}", state.now) for each in asked]


class _Scratch(Memory):
    def empty(self) -> None:
        # A new store would need a new definition, and with it fresh digests of every tool.
        Memory.__init__(self)


def _never(ctx: ToolContext, /, **arguments: Any) -> NoReturn:
    raise Terminal("No tool runs in a simulation.")


def _disarmed(tool: Tool) -> Tool:
    none: dict[str, Any] = dict.fromkeys(("check_result", "status", "settles_within", "preview", "revision"))
    if isinstance(tool, AgentTool):
        tool = replace(tool, agent=None)
    return replace(
        tool,
        function=_never,
        ends="escalated" if tool.ends == "escalated" else None,
        deny=_watched(tool.deny, "deny"),
        asks=tuple(replace(ask, when=_watched(ask.when, "ask")) for ask in tool.asks),
        **none,
    )


def _watched(condition: Condition | None, verdict: str) -> Condition | None:
    if isinstance(condition, Formula) and condition.node.op == "either" and not condition.node.has_terms:
        sides = (it.value if it.op == "condition" else Formula(it) for it in condition.node.joined("either"))
        return reduce(or_, (_Watched(side, verdict) for side in sides))
    return None if condition is None else _Watched(condition, verdict)


class _Held:
    """The sentences of the conditions that held in one run, by call and verdict."""

    def __init__(self) -> None:
        self.sentences: dict[tuple[str, str], dict[str, None]] = {}

    def apply(self, event: e.Event, state: object) -> None:
        """No event tells of them: `_Watched` notes each."""


@dataclass(frozen=True)
class _Watched(Condition):
    """Notes its sentence when it holds. A finding will not do to count by, since it quotes the call's values."""

    inner: Condition
    verdict: str

    def finding(self, case: Case) -> Task[str | None]:
        found = yield from resolved(self.inner.finding(case))
        if found is not None:
            case.histories[-1].view(_Held).sentences.setdefault((case.call.id, self.verdict), {})[str(self)] = None
        return found

    def parts(self) -> tuple[Condition, ...]:
        return self.inner.parts()

    def __str__(self) -> str:
        return str(self.inner)
