"""A flow's stages and edges as steps. This mirrors `flows.moving`, `flows.following` and `flows.journey`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import z3

from ..core.graph.edge import Edge
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.rules.shapes import shape_of
from ..core.rules.syntax import OF_PAST_CALLS, Node
from ..core.rules.values import KINDS, known
from ..core.state.definition import sub_agent_of
from ..flows import Do, End, Flow, Talk, Wait
from ..flows.terms import terms_in
from ..gateway.flow import callable_tools
from .logic import Truth, both, either, formula, implies, no, real
from .memory import Cell
from .refusals import Refusals
from .scenes import Offer, Scene
from .schemas import part_of, trust_in_arguments
from .steps import BEFORE, Sending, Step, System
from .terms import START, Moment
from .values import READ_AS, Value

# It plays a step up to its outcome, and gives the arguments that a guard reads.
Lead = Callable[[Scene], dict[str, Value]]


def terms_of(flow: Flow) -> Iterator[Condition]:
    yield from (edge.guard for edge in flow.routes if isinstance(edge.guard, Condition))
    for stage in flow.stages.values():
        yield from terms_in([getattr(stage, option, None) for option in ("arguments", "match", "timeout")])


class FlowSteps:
    def __init__(self, system: System, flow: Flow) -> None:
        self._system, self._flow = system, flow
        self._edges: defaultdict[tuple[str, str], list[Edge]] = defaultdict(list)
        for edge in flow.routes:
            self._edges[edge.source, edge.outcome].append(edge)
        for edge in flow.routes:
            for name in (it.value for it in _nodes(edge.guard) if it.op == "arg"):
                for tool in [*flow.tools_of[edge.source], *flow.exits_of[edge.source], *flow.events]:
                    system.name_argument(tool, name)
        self._just_made: dict[str, tuple[Cell, dict[str, Cell]]] = {}
        self._forgetting, self._refusals = _Forgetting(system, flow), Refusals(system, flow)
        # In a gateway, the flow may move on from a sub-agent that waits. Its calls are learned of only then.
        called = callable_tools(flow) if system.is_gateway else set()
        self._left_behind = {each for name in called for each in system.within([name])[1:]}
        system.untracked |= self._left_behind

    def add(self) -> None:
        system, flow = self._system, self._flow
        system.steps.append(Step(BEFORE, flow.start, self.begin, enters=True))
        for name in flow.all_tools:
            self._may_be_replayed(name)
        own = [name for name, it in system.agent.tools.items() if it.built_in and name not in flow.exit_tools]
        for name, stage in flow.stages.items():
            if isinstance(stage, Do):
                self._add_do(stage)
            elif isinstance(stage, End):
                self._route(name, "message", partial(_happens, {"message": True}))
                self._route(name, "handed_back", partial(self._hand_back, stage))
            else:
                self._add_conversation(stage, own)

    def begin(self, scene: Scene) -> None:
        self._system.begin(scene)
        self._enter(scene, self._flow.start, None)

    # Edges

    def _route(self, stage: str, outcome: str, lead: Lead, is_failure: bool = False) -> None:
        for edge in (edges := self._edges[stage, outcome]):
            play = partial(self._take, lead, edges, edge)
            self._system.steps.append(Step(stage, edge.target, play, enters=True, is_failure=is_failure))

    def _take(self, lead: Lead, edges: Sequence[Edge], edge: Edge, scene: Scene) -> None:
        taken = self._taken(scene, edges, lead(scene))
        scene.needs.append(taken[[id(each) for each in edges].index(id(edge))])
        self._enter(scene, edge.target, edge)

    def _taken(self, scene: Scene, edges: Sequence[Edge], arguments: dict[str, Value]) -> list[Truth]:
        """For each edge, whether it is the one. A guard that is unknown hides all later edges."""
        moment = scene.moment(arguments=arguments)
        found, is_open = [], True
        for edge in edges:
            moment.setting.parameters = self._system.agent.procedure.terms.arguments_of(edge)  # type: ignore[union-attr]
            if not edge.is_guarded:
                answer = Value({"true": True})
            elif isinstance(edge.guard, Condition):
                answer = moment.evaluate(edge.guard.node)
            else:
                answer = Value({"true": (holds := scene.algebra.fresh(z3.Bool)), "false": no(holds)})
                scene.algebra.loose.append(f'the guard "{edge.sentence}"')
            found.append(both(is_open, answer["true"]))
            is_open = both(is_open, answer["false"])
        return found

    def _stays(self, scene: Scene, edges: Sequence[Edge], arguments: dict[str, Value]) -> tuple[Truth, Truth]:
        """Whether no edge is taken; and whether that may be so, as it always may if a guard's code could raise."""
        stays = no(either(*self._taken(scene, edges, arguments)))
        has_code = any(it.is_guarded and (not isinstance(it.guard, Condition) or it.guard.parts()) for it in edges)
        return stays, has_code or stays

    def _enter(self, scene: Scene, name: str, edge: Edge | None) -> None:
        if not scene.moments or edge is None or self._left_behind:
            scene.moment()
        scene.entry = scene.moments[-1]
        self._forgetting.enter(scene, name, edge)
        stage = self._flow.stages[name]
        if isinstance(stage, Talk | Wait) and isinstance(stage.timeout, Condition):
            due = scene.moment(arguments={}).evaluate(stage.timeout.node)
            due = scene.algebra.measurable(due)
            scene.algebra.wishes.append(either(both(due["duration"], due.x > 0), due.x > START + 86400))
            scene.algebra.wishes.append(due.among("date", "instant", "duration"))

    def _hand_back(self, stage: End, scene: Scene) -> dict[str, Value]:
        scene.algebra.hints.append(stage.status == "escalated")
        return _happens({"hand_back": True}, scene)

    # Talk and Wait

    def _add_conversation(self, stage: Talk | Wait, own: Iterable[str]) -> None:
        system, flow, name = self._system, self._flow, stage.name
        tools = [*flow.tools_of[name], *flow.exits_of[name]]
        routed = [it for it in tools if self._edges[name, it] or self._edges[name, "failed"]]
        remembered = [it for it in flow.tools_of[name] if self._may_be_replayed(it)]
        system.offer(name, [*tools, *own], [*routed, *remembered])
        self._refusals.add_steps(name, flow.tools_of[name], routed)
        for tool in dict.fromkeys([*routed, *remembered]):
            offer, is_alone = system.offer_of(tool), tool in routed
            self._route(name, tool, partial(self._call, offer, name, is_alone, True))
            if tool not in flow.exit_tools:
                self._route(name, "failed", partial(self._call, offer, name, is_alone, False))
            system.steps.append(Step(name, name, partial(self._call_and_stay, offer, name, is_alone)))
            if tool in remembered:
                self._route(name, tool, partial(self._replay, offer))
        self._route(name, "timeout", partial(_happens, {"timeout": True}))
        if isinstance(stage, Wait) and stage.event:
            self._route(name, "arrived", partial(self._arrive, stage))
            system.steps.append(Step(name, name, partial(self._arrive_and_stay, stage)))

    def _call(self, offer: Offer, stage: str, is_alone: bool, succeeds: bool | None, scene: Scene) -> dict[str, Value]:
        tool = offer.tool
        scene.propose(offer)
        moment, result = scene.authorize(may_be_stale=True), None
        if tool.name in self._flow.exit_tools:
            result = self._answer(scene, moment, tool, stage)
            scene.act["arguments"] = {it: scene.arguments[it] for it in tool.parameters.get("properties", ())}
        scene.run(moment, is_alone, result)
        if tool.name in self._just_made:
            self._remember(scene)
        scene.needs.append(True if succeeds is None else scene.succeeded if succeeds else no(scene.succeeded))
        return scene.arguments

    def _call_and_stay(self, offer: Offer, stage: str, is_alone: bool, scene: Scene) -> None:
        """A call that fails by an outage gives no outcome, and so takes no edge."""
        arguments = self._call(offer, stage, is_alone, None, scene)
        stays, may_stay = self._stays(scene, self._edges[stage, offer.tool.name], arguments)
        stays_failed, _ = self._stays(scene, self._edges[stage, "failed"], arguments)
        if not self._left_behind:  # or else the edge of a sub-agent's call may be taken in its place
            scene.needs.append(implies(scene.succeeded, may_stay))
        scene.act["outage"] = formula(both(no(scene.act["works"]), no(stays_failed)))
        scene.algebra.hints.append(
            either(both(scene.succeeded, stays), both(no(scene.succeeded), stays_failed), scene.act["outage"])
        )
        scene.algebra.wishes.append(no(scene.act["outage"]))

    def _answer(self, scene: Scene, moment: Moment, tool: Tool, stage: str) -> Value:
        """An exit's fields or an event's payload. They are both its arguments and its result."""
        _, trust = self._system.returns(tool.name)
        answer, shape = scene.value(tool.returns, tool.returns, trust), shape_of(tool.returns)
        scene.needs.append(no(answer["missing"]))
        scene.algebra.hints.append(answer["record"] if shape.kind == "any" else True)
        for name in dict.fromkeys([*shape.schema.get("properties", ()), *self._system.named_arguments(tool)]):
            scene.arguments[name] = moment.field(answer, shape, scene.algebra.texts.value(name), True)
        self._forgetting.give(scene, tool.name, stage)
        return answer

    def _may_be_replayed(self, name: str) -> bool:
        """A write that repeats the one just before takes its receipt, and its edge, and is not judged."""
        tool, memory = self._flow.all_tools[name], self._system.memory
        has_edge = any(outcome == name and edges for (_, outcome), edges in self._edges.items())
        if name not in self._just_made and tool.effect == "write" and not tool.repeatable and has_edge:
            names = dict.fromkeys([*shape_of(tool.parameters).schema.get("properties", ())])
            self._just_made[name] = memory.cell(False), {each: memory.cell(real(0)) for each in names}
        return name in self._just_made

    def _remember(self, scene: Scene) -> None:
        assert scene.offer
        made, arguments = self._just_made[scene.offer.tool.name]
        made.put(scene.state, (), True, scene.succeeded)
        for name, cell in arguments.items():
            cell.put(scene.state, (), scene.arguments[name].x, scene.succeeded)

    def _replay(self, offer: Offer, scene: Scene) -> dict[str, Value]:
        made, arguments = self._just_made[offer.tool.name]
        scene.propose(offer)
        scene.needs += [made.variable, *(scene.arguments[name].x == it.variable for name, it in arguments.items())]
        scene.tests.append(made.variable)
        scene.act["repeats"] = True
        return scene.arguments

    def _arrive(self, stage: Wait, scene: Scene) -> dict[str, Value]:
        assert stage.event
        event, moment = self._flow.events[stage.event], scene.moment(arguments={})
        payload = self._answer(scene, moment, event, stage.name)
        changing = [event.name, *self._flow.exits_of[stage.name], *self._system.within(self._flow.tools_of[stage.name])]
        for name, term in stage.match.items():
            if wanted := self._worked_out(scene, moment, event, name, term, changing):
                given = moment.field(payload, shape_of(event.returns), scene.algebra.texts.value(name), True)
                agrees = scene.algebra.equal(given, wanted)["true"]
                is_plain = either(wanted["text"], both(wanted["number"], given["number"]))
                scene.needs.append(implies(is_plain, agrees) if _is_settled(term, changing) else True)
                scene.algebra.hints.append(agrees)
        scene.record(event.name, no(payload["false"]), payload.tag, payload.x)
        scene.act = {"event": event.name, "payload": (payload, event.returns)}
        return scene.arguments

    def _arrive_and_stay(self, stage: Wait, scene: Scene) -> None:
        stays, may_stay = self._stays(scene, self._edges[stage.name, "arrived"], self._arrive(stage, scene))
        scene.needs.append(may_stay)
        scene.algebra.hints.append(stays)

    def _worked_out(
        self, scene: Scene, moment: Moment, tool: Tool, name: str, given: Any, changing: Sequence[str] = ()
    ) -> Value | None:
        """A term or a constant, in the type that is declared for it. None for a list or a dict."""
        if not isinstance(given, Condition):
            is_plain = given is None or KINDS.get(type(known(given))) not in (None, "list", "record")
            return scene.algebra.texts.value(known(given)) if is_plain else None
        value, kind = moment.evaluate(given.node), shape_of(tool.parameters).field(name).kind
        scene.algebra.hints.append(value.exists)
        if _is_settled(given, changing):  # the run stops if it is not known
            scene.needs.append(value.exists)
        return scene.algebra.read_as(kind, value) if kind in ("text", *READ_AS) else value

    # Do

    def _add_do(self, stage: Do) -> None:
        system, name = self._system, stage.name
        offer = system.offer_of(self._flow.tool_of(stage).name)
        if system.foreign_nodes:  # one of them may propose the stage's tool itself
            system.offer(name, [offer.tool.name])
        system.offer(name, [offer.tool.name], [offer.tool.name], is_proposed=False)
        if system.foreign_nodes or sub_agent_of(offer.tool):
            self._refusals.add_steps(name, [offer.tool.name], ())
        system.sendings.append(Sending(offer, partial(self._send, stage, offer), [name]))
        self._route(name, "done", partial(self._do, stage, offer, True))
        self._route(name, "failed", partial(self._do, stage, offer, False), is_failure=True)
        self._route(name, "failed", partial(self._refuse, stage, offer, False), is_failure=True)
        if offer.tool.asks or offer.tool.effect == "write":
            outcome = "declined" if self._edges[name, "declined"] else "failed"
            self._route(name, outcome, partial(self._refuse, stage, offer, True), is_failure=True)
        system.steps.append(Step(name, name, partial(self._outage, stage, offer)))

    def _send(self, stage: Do, offer: Offer, scene: Scene) -> None:
        self._propose(stage, offer, scene)
        if "edited" in scene.act:
            scene.algebra.loose.append(f"an approver's edit of {offer.tool.name}, which only its require= could limit")

    def _propose(self, stage: Do, offer: Offer, scene: Scene, is_sent: bool = True) -> None:
        """The stage's own arguments, or any that an approver writes in their place."""
        tool, algebra, moment = offer.tool, scene.algebra, scene.moment(arguments={})
        changing = self._system.within([tool.name])
        wanted = {
            name: self._worked_out(scene, moment, tool, name, it, changing) for name, it in stage.arguments.items()
        }
        scene.propose(offer)
        shape, links, exact = shape_of(tool.parameters), [], []
        for name, given in scene.arguments.items():
            schema = part_of(shape, name, "")[0]
            if (
                name not in wanted
                and isinstance(schema, dict)
                and "default" in schema
                and trust_in_arguments(tool) == "exact"
            ):
                wanted[name] = self._worked_out(scene, moment, tool, name, schema["default"])
            if value := wanted.get(name):
                is_settled = _is_settled(stage.arguments.get(name), changing)
                is_sure = is_settled and trust_in_arguments(tool) != "typed"
                links.append(_passed_on(value, given, shape.field(name).kind) if is_sure else True)
                exact.append(
                    both(
                        value.tag == given.tag,
                        either(value.x == given.x, given.among("missing", "true", "false", "list", "record")),
                    )
                )
        scene.act["step"] = stage.name
        is_edited = is_sent and self._edit(scene, offer, wanted, both(*exact))
        scene.needs.append(not is_sent or either(is_edited, both(*links)))
        algebra.hints.append(either(is_edited, both(*exact)))

    def _edit(self, scene: Scene, offer: Offer, wanted: dict[str, Value | None], is_unchanged: Truth) -> Truth:
        """Whether an approver edits the call. Whatever its policy says, one is asked after a repeat or a refusal."""
        tool, algebra = offer.tool, scene.algebra
        if not tool.asks and tool.effect == "read":
            return False
        is_edited, may_repeat = algebra.fresh(z3.Bool), scene.may_repeat()
        was_refused, is_alike = self._refusals.bear_on(scene, wanted)
        is_asked = self._is_asked(scene, offer, wanted) if tool.asks else is_alike
        scene.needs.append(implies(is_edited, either(bool(tool.asks), may_repeat, was_refused)))
        algebra.hints.append(implies(is_edited, both(either(is_asked, bool(tool.key)), no(is_unchanged))))
        algebra.wishes.append(no(is_edited))
        scene.act |= {"edited": is_edited, "as_a_repeat": formula(both(is_edited, no(is_asked)))}
        # A reviewer's edit is a no to the call as it was, and the requester's is not.
        by_staff = either(any(ask.scope for ask in tool.asks), may_repeat, was_refused)
        self._refusals.note(scene, both(is_edited, by_staff), wanted)
        return is_edited

    def _is_asked(self, scene: Scene, offer: Offer, wanted: dict[str, Value | None]) -> Truth:
        """Whether the call, as the stage makes it, waits for a person."""
        edited, scene.arguments = scene.arguments, scene.arguments | {name: it for name, it in wanted.items() if it}
        moment, passes = scene.judge()
        scene.arguments = edited
        return both(*passes, either(*moment.asks))

    def _do(self, stage: Do, offer: Offer, succeeds: bool, scene: Scene) -> dict[str, Value]:
        self._propose(stage, offer, scene)
        scene.run(scene.authorize(may_be_stale=True), is_alone=True)
        if offer.tool.name in self._just_made:
            self._remember(scene)
        scene.needs.append(scene.succeeded if succeeds else no(scene.succeeded))
        return scene.arguments

    def _outage(self, stage: Do, offer: Offer, scene: Scene) -> None:
        """The call fails for now, and is made again when the run is resumed."""
        self._do(stage, offer, False, scene)
        scene.needs.append(no(scene.act["works"]))
        scene.act["outage"] = True

    def _refuse(self, stage: Do, offer: Offer, by_a_person: bool, scene: Scene) -> dict[str, Value]:
        """The call is not sent. It may lack a scope or be invalid, so its rules and its types say nothing sure."""
        self._propose(stage, offer, scene, is_sent=False)
        moment, passes = scene.judge()
        scene.algebra.hints.append(both(*passes, either(*moment.asks)) if by_a_person else no(both(*passes)))
        scene.act |= {"declined": True} if by_a_person else {"denied": True}
        if by_a_person:
            self._refusals.note(scene, self._refusals.may_be_asked(scene, runs_alone=True), scene.arguments)
        if not any(
            node.op == "arg"
            for (source, _), edges in self._edges.items()
            if source == stage.name
            for edge in edges
            for node in _nodes(edge.guard)
        ):
            return {}
        raw = {name: scene.value({}, {}, "typed") for name in scene.arguments}
        scene.algebra.hints += [
            both(it.tag == raw[name].tag, it.x == raw[name].x) for name, it in scene.arguments.items()
        ]
        return raw


def _happens(act: dict[str, Any], scene: Scene) -> dict[str, Value]:
    scene.act = dict(act)
    return {}


def _nodes(given: Any) -> Iterator[Node]:
    return (node for term in terms_in(given) for node in term.node.walk())


def _is_settled(given: Any, changing: Sequence[str]) -> bool:
    """Whether a term that was worked out on entering its stage reads no call that has been made since."""
    return not any(node.op in OF_PAST_CALLS and node.value.name in changing for node in _nodes(given))


def _passed_on(value: Value, given: Value, kind: str) -> Truth:
    """A value of the declared type comes through validation as it is."""
    same = value.x == given.x
    if kind in ("text", "number"):
        return both(implies(value[kind], both(given[kind], same)), implies(value["missing"], given["missing"]))
    if kind == "flag":
        return both(*(implies(value[each], given[each]) for each in ("true", "false")))
    return both(*(implies(both(value[each], given[each]), same) for each in READ_AS.get(kind, ())))


class _Forgetting:
    """Going back to a stage forgets exits and payloads. Where that turns on the whole trail, it may go either way."""

    def __init__(self, system: System, flow: Flow) -> None:
        self._system, self._flow, memory = system, flow, system.memory
        self._targets: defaultdict[str, set[str]] = defaultdict(set)
        for edge in flow.routes:
            self._targets[edge.source].add(edge.target)
        self._beyond = cache(self._reached)
        self._visited: dict[str, Cell] = {}  # whether a stage may be on the trail
        self._leads: dict[str, Cell] = {}  # whether an answer led to this stage, by way of nothing but steps
        self._since: defaultdict[str, dict[str, Cell]] = defaultdict(dict)  # by answer, and by stage
        self._given_in: defaultdict[str, dict[str, Cell]] = defaultdict(dict)
        for name in (*flow.exit_tools, *flow.events):
            givers = [
                it
                for it, stage in flow.stages.items()
                if name in flow.exits_of[it] or getattr(stage, "event", None) == name
            ]
            around = {it for giver in givers for it in self._beyond(giver) if giver in self._beyond(it)}
            is_picked = any(memory.calls[name].keys() - {()})
            if (around and (is_picked or memory.marks[name])) or (is_picked and name in flow.events):
                system.untracked.add(name)
            elif around and memory.calls[name]:
                self._leads[name] = memory.cell(False)
                for stage in sorted(around):
                    self._visited[stage] = self._visited.get(stage) or memory.cell(False)
                    self._since[name][stage] = memory.cell(False)
                    if stage in givers:
                        self._given_in[name][stage] = memory.cell(False)

    def _reached(self, source: str, avoiding: str | None = None) -> frozenset[str]:
        found: set[str] = set()
        ahead = [source]
        while ahead:
            ahead += (fresh := self._targets[ahead.pop()] - found - {avoiding})
            found |= fresh
        return frozenset(found)

    def _comes_before(self, stage: str, other: str) -> bool:
        """Whether every way to the other stage leads through this one."""
        start = self._flow.start
        return other != start and (stage == start or other not in self._beyond(start, stage))

    def give(self, scene: Scene, name: str, stage: str) -> None:
        for other, cell in self._since[name].items():
            cell.put(scene.state, (), self._visited[other].get(scene.state))
        for other, cell in self._given_in[name].items():
            cell.put(scene.state, (), other == stage)

    def enter(self, scene: Scene, stage: str, edge: Edge | None) -> None:
        flow, state = self._flow, scene.state
        for name, leads in self._leads.items() if edge else ():
            assert edge
            source = flow.stages[edge.source]
            if isinstance(source, Do):
                is_leading = leads.get(state)
            elif (
                edge.outcome == "timeout" and edge.source in self._given_in[name]
            ):  # it may have been given just before
                scene.algebra.hints.append(no(is_leading := scene.algebra.fresh(z3.Bool)))
            else:
                is_leading = name == (getattr(source, "event", None) if edge.outcome == "arrived" else edge.outcome)
            if isinstance(flow.stages[stage], Do):
                leads.put(state, (), is_leading)
            if since := self._since[name].get(stage):
                is_since, given_in = since.get(state), self._given_in[name].get(stage)
                is_own = given_in.get(state) if given_in else False
                is_stale = is_since
                if stage != edge.source and not self._comes_before(stage, edge.source):
                    scene.algebra.wishes.append(is_on_trail := scene.algebra.fresh(z3.Bool))
                    is_stale = z3.If(both(is_on_trail, self._visited[stage].get(state)), is_since, formula(is_own))
                calls = self._system.memory.calls_of(name, ())
                for cell, value in (calls.succeeded, False), (calls.tag, real(0)):
                    cell.put(state, (), value, both(is_stale, no(is_leading)))
                since.put(state, (), False)
                scene.tests += [it.variable for it in (since, leads, self._visited[stage], given_in) if it]
        for other, cell in self._visited.items():
            if other == stage or self._comes_before(stage, other):
                cell.put(state, (), other == stage)
