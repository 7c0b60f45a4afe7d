"""Acting out a script in the real runtime, with stand-ins for the model, the tools, the staff and the clock."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.agent import Agent
from ..core.calls.look_ups import as_source
from ..core.clock import Clock
from ..core.conversation.model import Prompt, Proposal, Reply
from ..core.data.plain import dumps, plain, readable, shorten
from ..core.errors import CommandRefused, NotPermitted, Retryable, StaleApproval, Terminal
from ..core.journal import events as e
from ..core.policy.call import Invalid
from ..core.policy.claim import Claim
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.principal import STAFF, Principal
from ..core.runs.run import Run
from ..core.runtime.observer import Observer
from ..core.state.definition import Definition, sub_agent_of
from ..core.state.fold import fold
from ..core.state.run_state import RunState
from ..flows.journey import Entered, path_of
from ..gateway import Gateway
from ..guards import Unrequested
from .stand_ins import StandIns
from .steps import is_shipped
from .watching import Watcher

Act = Mapping[str, Any]
_START = 1_800_000_000.0
_SAFEGUARDS = ("it repeats an earlier write", "a person refused a call like it")  # reasons that no policy gives
_MAX_ANSWERS = 500  # by staff, in a row


@dataclass(frozen=True)
class Story:
    """What happened when a script was acted out."""

    script: Sequence[Act]
    lines: Sequence[str] = ()
    is_reached: bool = False  # the claim's tool was called, or its stage entered
    is_broken: bool = False  # and the claim was false or unknown there
    is_false: bool = False  # it was false there
    code: Sequence[str] = ()  # the application's conditions, for which stand-ins answered
    run: Run | None = field(default=None, repr=False)  # the last, as far as the story goes, to draw its path by

    def __str__(self) -> str:
        return "\n".join(f"{place}. {line}" for place, line in enumerate(self.lines, 1))


def nodes_in_the_way(agent: Definition) -> list[str]:
    """The nodes that a replay may not run, since they may reach the outside world."""
    nodes = agent.graph.nodes.items()
    own = [name for name, it in nodes if not is_shipped(it)]
    return own + [
        it for tool in agent.tools.values() if (child := sub_agent_of(tool)) for it in nodes_in_the_way(child)
    ]


def act_out(
    agent: Definition, claim: Claim, script: Sequence[Act], contrary: bool = False, is_last_only: bool = False
) -> Story:
    """With `contrary`, each of the application's conditions gives the opposite of the script's answer.

    With `is_last_only`, the claim is only about what the script's last act does.
    """
    theatre = _Theatre(agent, claim, script, contrary, is_last_only)
    theatre.perform()
    if theatre.watcher.errors:
        raise theatre.watcher.errors[0]
    seen = theatre.watcher.sightings
    lines = theatre.lines[: theatre.told]
    is_broken = any(each.holds is not True for each in seen)
    is_false = any(each.holds is False for each in seen)
    if is_broken and not is_false:
        lines.append("A value that the claim needs is then missing or unusable, which breaks it.")
    return Story(script, lines, bool(seen), is_broken, is_false, list(theatre.code), theatre.run_so_far())


class _Clock(Clock):
    def __init__(self) -> None:
        self.time = _START

    def now(self) -> float:
        return self.time

    def monotonic(self) -> float:
        return 0.0

    def sleep(self, seconds: float) -> None:
        """No time passes in a story but what it tells of."""


class _Model:
    provider, name, window, instant = "scripted", "scripted", 10**9, True

    def __init__(self, theatre: _Theatre, via: tuple[str, ...]) -> None:
        self._theatre, self._via = theatre, via

    def complete(self, prompt: Prompt) -> Reply:
        return self._theatre.reply(self._via)

    async def acomplete(self, prompt: Prompt) -> Reply:
        return self.complete(prompt)


class _Theatre(Observer):
    """A `World` that follows a script. It tells the story from what the journal says, and not from the script."""

    def __init__(
        self, agent: Definition, claim: Claim, script: Sequence[Act], contrary: bool, is_last_only: bool
    ) -> None:
        self.clock = _Clock()
        self._script, self._next, self._contrary = script, 0, contrary
        self._act: Act = {}
        self._may_call = self._is_spent = False
        self._is_one_turn = any("repeats" in act for act in script)  # a message would make a repeat a new write
        self._is_a_run_enough, self._people = claim.condition is None, 0
        self._is_last_only = is_last_only
        self.lines: list[str] = []
        self.told: int | None = None  # how many lines there were when the point was made
        self._events: Sequence[e.Event] = ()  # of the run, at that moment
        self.code: dict[str, None] = {}
        self.run: Run | None = None
        stand_ins = StandIns(self)
        self.watcher = Watcher(agent, [claim], stand_ins)
        self._agent: Agent = stand_ins.runnable(agent, [self.watcher, self])
        self._scopes = set(_scopes(agent))
        # The user gives every value, but for those of a call in which a condition must find one unrequested.
        given = [act.get("arguments", {}) for act in script if not _needs_a_finding(act, agent, claim)]
        self._words = f"Please help. {readable(given)}"

    # The people

    def perform(self) -> None:
        for _ in range(4 * len(self._script) + 8):
            try:
                for _ in range(_MAX_ANSWERS):
                    if self._is_over() or not self._answer_a_wait():
                        break
                if self._is_over() or not self._script[self._next :]:
                    return
                self._prompt(self._script[self._next])
            except (CommandRefused, NotPermitted, StaleApproval):  # the run has not gone as the script has it
                return

    def _is_over(self) -> bool:
        if self._is_last_only and self._script[self._next :]:
            self.watcher.sightings.clear()
        return any(self._is_a_run_enough or each.holds is not True for each in self.watcher.sightings)

    def _staff(self, scope: str | None) -> Principal:
        assert self.run
        self._people += 1
        who = self.run.principal
        return Principal(f"staff-{self._people}", {scope}, who.tenant) if scope else who

    def _answer_a_wait(self) -> bool:
        if not (run := self.run) or not run.approvals:
            return False
        approval, act = min(run.approvals, key=lambda it: it.escalates_at or 0), self._act
        by = self._staff(approval.scope)
        if act.get("escalates") and approval.escalates_at:
            self.clock.time = max(self.clock.time, approval.escalates_at)
            self.run = self._agent.resume(run.id)
        elif act.get("declined"):
            self.run = self._agent.deny(run.id, approval.id, by)
        else:
            edit = act["arguments"] if act.get("edited") else None
            self._act = {**act, "edited": False}
            self.run = self._agent.approve(run.id, approval.id, by, arguments=edit)
        return True

    def _prompt(self, act: Act) -> None:
        """Do what it takes for the next act to begin."""
        agent, run = self._agent, self.run
        self._may_call = True
        if "begin" in act:
            who, self._may_call = self._begin()["begin"], self._is_one_turn
            self._say(f"{'Another' if run else 'A'} run begins, for {who['id']}.")
            principal = Principal(who["id"], self._scopes, who["tenant"])
            if isinstance(agent, Gateway):
                self.run = agent.hear(f"run-{self._next}", self._words, principal)
            else:
                self.run = agent.run(self._words, principal=principal)
            return
        assert run
        if "wait" in act:
            self.clock.time += self._begin()["wait"]
            self._say("Enough time passes for every window to start afresh.")
        elif "timeout" in act:
            self._begin()
            self.clock.time = max([self.clock.time, *(it.deadline for it in run.waits if it.deadline is not None)])
            self.run = agent.resume(run.id)
        elif "event" in act:
            scope = agent.flow.events[self._begin()["event"]].scope
            by = self._staff(scope) if scope else None
            self.run = agent.signal(run.id, act["event"], act["payload"], event_id=f"event-{self._next}", by=by)
        elif "hand_back" in act or (run.status in ("escalated", "budget_exceeded") and "message" not in act):
            if "hand_back" in act:
                self._begin()
            self.run = agent.hand_back(run.id, "Please go on.", self._staff(STAFF))
        elif run.status == "failed" and "message" not in act:
            self.run = agent.resume(run.id)
        else:
            if "message" in act:
                self._begin()
            self.run = (
                self._call_from_outside(agent, run, act)
                if isinstance(agent, Gateway)
                else agent.reply(run.id, self._words)
            )

    def _call_from_outside(self, gateway: Gateway, run: Run, act: Act) -> Run:
        """The user speaks, and the model's next call is passed on."""
        if "message" in act or not self._is_one_turn:
            gateway.hear(run.id, self._words)
        for call in self.reply(()).calls:
            gateway.call(run.id, call.tool, call.arguments, call_id=f"call-{self._next}")
        return gateway.get(run.id)

    def _begin(self) -> Act:
        self._is_over()
        self._act, self._is_spent = self._script[self._next], False
        self._next += 1
        self.clock.time = self._act.get("now", self.clock.time)
        return self._act

    def _coming(self) -> Act:
        return self._script[self._next] if self._script[self._next :] else {}

    # The world

    def model(self, via: tuple[str, ...]) -> _Model:
        return _Model(self, via)

    def reply(self, via: tuple[str, ...]) -> Reply:
        act = self._coming()
        way = (*act.get("via", ()), act.get("call", ""))
        is_ours = "call" in act and "step" not in act and way[: len(via)] == via and len(way) > len(via)
        if not is_ours or self._is_over() or not (via or self._may_call):
            returns = act.get("returns") if way == via else self._act.get("returns")
            return Reply(returns if isinstance(returns, str) and returns and via else "Done.")
        self._may_call = self._is_one_turn
        if len(way) > len(via) + 1:
            return Reply(calls=(Proposal(way[len(via)], dumps({"task": self._words})),))
        return Reply(calls=(Proposal(act["call"], dumps(self._begin()["arguments"])),))

    def run_tool(self, tool: Tool, arguments: Mapping[str, Any]) -> Any:
        if self._act.get("call") != tool.name or self._act.get("fails"):
            raise (Retryable if self._act.get("outage") else Terminal)("The stand-in fails.")
        if "returns" not in self._act:  # the script ends as the call is sent
            raise Terminal("The story ends here.")
        return self._act["returns"]

    def look_up(self, tool: Tool, arguments: Mapping[str, Any]) -> Any:
        asked = tool.schema.parse(as_source(arguments)).canonical
        for each in (it for act in (self._act, *self._script) for it in act.get("look_ups", ())):
            try:
                is_asked = each["tool"] == tool.name and tool.schema.parse(dumps(each["arguments"])).canonical == asked
            except Invalid:
                continue
            if is_asked and "returns" in each:
                self._say(f"A look-up of {_call(tool.name, arguments)} gives {_brief(each['returns'])}.")
                return each["returns"]
            if is_asked:
                break
        self._say(f"A look-up of {_call(tool.name, arguments)} fails.")
        raise Terminal("The stand-in has no such record.")

    def says(self, condition: Condition) -> bool:
        self.code[str(condition)] = None
        answer = self._act.get("code", {}).get(str(condition), False) != self._contrary
        self._say(f'The code for "{condition!s}" says {"yes" if answer else "no"}.')
        return bool(answer)

    # The story

    def _say(self, line: str) -> None:
        if line not in self.lines[-4:] or not line.startswith(("A look-up", "The code")):
            self.lines.append(line)

    def wrap(self, state: RunState, invoke: Any) -> Any:
        record = state.calls.open.get(getattr(invoke.about, "id", ""))
        if record and self.told is None and self._is_over():
            is_plain_read = state.tool(record).effect == "read" and not state.tool(record).asks
            approval = "" if record.granted_by or is_plain_read else ", with nobody's approval"
            self._say(f"{_call(record.tool, record.arguments)} is sent{approval}.")
            self.told, self._events = len(self.lines), list(state.lineage[0].events)
        return invoke

    def run_so_far(self) -> Run | None:
        """The command in which the point was made may have taken the run further."""
        if not (self.run and self._events):
            return self.run
        state = fold(RunState(self.run.id, self._agent.definition), self._events)
        stage = next((it.stage for it in reversed(path_of(self._events))), None)
        return replace(self.run, status="running", stage=stage, _kept=None, _load=lambda: state)

    def saw(self, state: RunState, item: Any) -> None:
        if line := _line(state, item):
            self._say(line)
        if self.told is None and self._is_over() and isinstance(item, Entered | e.CallFinished):
            events = state.lineage[0].events
            length = next((at for at, it in enumerate(events, 1) if it is item), len(events))
            self.told, self._events = len(self.lines), events[:length]
        coming = self._coming()
        if isinstance(item, e.CallFinished):
            self._is_spent, record = True, state.calls.records[item.call]
            if record.child and coming.get("call") == record.tool and self._act.get("call") != record.tool:
                self._begin()  # the sub-agent's own calls were part of this one
        is_due = (isinstance(item, Entered) and item.kind == "Do") or (
            isinstance(item, e.CallPlanned) and self._is_spent
        )
        if is_due and "step" in coming:
            self._begin()


def _needs_a_finding(act: Act, agent: Definition, claim: Claim) -> bool:
    """Whether the script has an `Unrequested` hold for this call."""
    tool, parts = agent.tools.get(act.get("call", "")), () if claim.condition is None else claim.condition.parts()
    conditions = [*parts, *(tool.conditions if tool else ())]
    return any(isinstance(it, Unrequested) and act.get("code", {}).get(str(it)) for it in conditions)


def _scopes(agent: Definition) -> list[str]:
    below = [scope for tool in agent.tools.values() if (child := sub_agent_of(tool)) for scope in _scopes(child)]
    return [*below, *(tool.scope for tool in agent.tools.values() if tool.scope)]


def _brief(value: Any) -> str:
    return shorten(readable(plain(value)), 160)


def _call(tool: str, arguments: Any) -> str:
    named = arguments.items() if isinstance(arguments, Mapping) else ()
    return f"{tool}({', '.join(f'{name}={_brief(value)}' for name, value in named)})"


def _line(state: RunState, item: Any) -> str | None:
    if isinstance(item, Entered) and item.source:
        how = {"timeout": "The time runs out, and the", "message": "The user writes again, and the"}
        return f"{how.get(item.outcome, 'The')} run goes from {item.source} to {item.stage}."
    if isinstance(item, e.CallFinished):
        record = state.calls.records[item.call]
        who = "The flow" if record.is_step else "The sub-agent" if state.started.depth else "The model"
        if item.outcome == "ok" and state.agent.procedure and record.tool in state.agent.procedure.flow.exit_tools:
            return f"{who} takes the exit {_call(record.tool, record.arguments).removesuffix('()')}."
        if record.child:
            return f"The sub-agent {record.tool} reports."
        fails = "meets an outage" if item.outcome == "error" and item.value["error"] == "retryable" else "fails"
        ends = {"ok": f"gives {_brief(item.value)}", "error": fails, "replayed": "takes the earlier receipt"}
        return (
            f"{who} calls {_call(record.tool, record.arguments)}, which {ends.get(item.outcome, f'is {item.outcome}')}."
        )
    if isinstance(item, e.ApprovalRequested) and (why := [it for it in item.reasons if it in _SAFEGUARDS]):
        return f"Staff are asked about {_call(item.tool, item.arguments)}, because {why[0]}."
    if isinstance(item, e.ApprovalAnswered):
        asked, grants = state.calls.approvals[item.id].request, state.calls.approvals[item.id].grants
        one = "Someone else" if grants and grants[0] != item else "Someone"
        who = f"{one} with the {' and '.join(item.scopes)} scope" if asked.scope else "The user"
        return f"{who} {'approves' if item.granted else 'refuses'} {asked.tool}."
    if isinstance(item, e.ApprovalEscalated):
        asked = state.calls.approvals[item.id].request
        return f"Nobody with the {asked.scope} scope answers in time, so {asked.tool} goes to {asked.escalate_to}."
    if isinstance(item, e.CallRewritten) and item.by:
        record, who = state.calls.records[item.call], "An approver" if item.scope else "The user"
        return f"{who} changes the call to {_call(record.tool, json.loads(item.arguments))}."
    if isinstance(item, e.Signalled):
        return f"{'Staff decide' if item.by else 'The application sends'} {item.name}: {_brief(item.payload)}."
    return "Staff hand the run back." if isinstance(item, e.HandedBack) else None
