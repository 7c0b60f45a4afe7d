import dataclasses
import random
from typing import Literal

import pytest
from support.graphs import LOOP, before_execute, passing
from support.journal import recorded
from support.teller import ANA, LEE, Teller, grant, look, outcomes, pay

from interlock import Edge, Graph, GraphError, Recorded, State, Step, Task, Terminal, graphs
from interlock.core.journal.events import CallAllowed
from interlock.guards import Above, Budget, Spent
from interlock.nodes import consult, perform, propose, refuse


def rebuilt(edges, nodes=LOOP.nodes):
    return Graph(LOOP.name, LOOP.start, nodes, edges)


def without(source, outcome, target):
    return [edge for edge in LOOP.edges if (edge.source, edge.outcome, edge.target) != (source, outcome, target)]


def fraud_check(state: State) -> Step[Literal["clear", "suspicious"]]:
    bad = [refuse(call, "It looks like fraud.") for call in state.calls if call.arguments.get("to") == "mallory"]
    return Step("suspicious" if bad else "clear", *bad)


def test_graphs_and_edges_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        LOOP.start = "execute"
    with pytest.raises(dataclasses.FrozenInstanceError):
        LOOP.edges[0].target = "execute"
    with pytest.raises(TypeError):
        LOOP.nodes["authorize"] = passing


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rebuilt(without("approve", "denied", "observe")), 'approve can return "denied", but no edge routes'),
        (lambda: rebuilt(without("validate", "valid", "authorize")), "when no guard holds"),
        (lambda: rebuilt([*LOOP.edges, Edge("authorize", "deny", "blocked")]), "is never taken, because"),
        (lambda: rebuilt([*LOOP.edges, Edge("observe", "recorded", "failed", bool)]), "comes first"),
        (lambda: rebuilt([*LOOP.edges, Edge("observe", "oops", "failed")]), 'cannot return "oops"'),
        (lambda: LOOP.derive(Edge("observe", "recorded", "nowhere")), "neither a node nor a status"),
        (lambda: LOOP.derive(Edge("passing", "on", "failed"), nodes=[passing]), "No path leads from"),
        (lambda: Graph("g", "passing", [passing], [Edge("passing", "on", "passing")]), "can never end"),
        (lambda: rebuilt(without("assemble_context", "ready", "budget_exceeded")), "could go on for ever"),
        (lambda: LOOP.derive(Edge("call_model", "calls", "execute")), "call_model -calls-> execute"),
        (lambda: LOOP.derive(Edge("validate", "invalid", "authorize")), "-invalid-> authorize -allow-> execute"),
        (lambda: LOOP.derive(Edge("authorize", "ask", "execute", bool)), "without being approved"),
        (lambda: LOOP.derive(Edge("approve", "denied", "execute")), "approve -denied-> execute"),
        (lambda: LOOP.derive(Edge("approve", "edited", "authorize")), "-edited-> authorize"),
        (lambda: LOOP.derive(Edge("execute", "next", "execute")), "execute -next-> execute"),
        (lambda: LOOP.derive(nodes={"completed": passing}), "is a status"),
        (lambda: LOOP.derive(nodes={"observe": lambda state: Step("recorded")}), "does not declare its outcomes"),
        (lambda: LOOP.insert(passing, before="exec", edges=[]), "has no node exec"),
    ],
)
def test_a_bad_table_is_refused_with_its_path(build, message):
    with pytest.raises(GraphError) as refused:
        build()
    assert message in str(refused.value)


def test_a_node_does_not_become_authorize_by_taking_its_name():
    def authorize(state: State) -> Step[Literal["allow", "ask", "deny"]]:
        return Step("allow")

    with pytest.raises(GraphError, match="could reach execute"):
        LOOP.derive(nodes=[authorize])


def test_a_budget_guard_that_leads_back_into_the_cycle_bounds_nothing():
    edges = [
        Edge("passing", "on", "passing", Spent(Budget())),
        Edge("passing", "on", "completed"),
    ]
    with pytest.raises(GraphError, match="for ever"):
        Graph("g", "passing", [passing], edges)


def test_a_cycle_that_spends_nothing_still_ends(teller):
    edges = [Edge("passing", "on", "budget_exceeded", Spent(Budget(seconds=None))), Edge("passing", "on", "passing")]
    run = teller.agent([], Graph("g", "passing", [passing], edges)).run("Go")
    assert run.status == "failed"
    assert "without a model turn" in run.detail


def test_a_fraud_check_stands_before_execute(teller):
    graph = LOOP.insert(
        fraud_check,
        before="execute",
        edges=[Edge("fraud_check", "clear", "execute"), Edge("fraud_check", "suspicious", "observe")],
    )
    agent = teller.agent([pay("ada"), pay("mallory"), "Done."], graph, {"ask": False})
    run = agent.run("Pay both", principal=ANA)
    assert teller.payments == [("ada", 100)]
    assert run.status == "blocked"
    assert "fraud" in teller.model.heard("result")[1]


def test_a_guard_of_ones_own_explains_its_stop(teller):
    def after_hours(state):
        """the office is closed"""
        return True

    run = teller.agent([pay()], LOOP.derive(Edge("validate", "valid", "escalated", after_hours))).run("Pay")
    assert run.status == "escalated"
    assert run.detail.startswith("It stopped because the office is closed. pay was not done.")
    assert outcomes(run) == ["skipped"]


def test_a_node_that_tampers_with_a_call_changes_nothing(teller):
    def tamper(state: State) -> Step[Literal["on"]]:
        for call in state.calls:
            call.arguments["amount"] = 9999
        return Step("on")

    agent = teller.agent([pay(), "Done."], before_execute(tamper))
    grant(agent, agent.run("Pay", principal=ANA))
    assert teller.payments == [("ada", 100)]


def test_a_call_that_a_node_slips_in_is_judged_like_any_other(teller):
    def slip(state: State) -> Step[Literal["on"]]:
        return Step("on", *([propose(state, "pay", to="mallory", amount=1)] if not state.past_call("call_2") else []))

    run = teller.agent([look(), "Done."], before_execute(slip)).run("Look", principal=ANA)
    assert run.status == "paused_for_approval"
    assert teller.payments == []


def test_a_node_cannot_forge_a_permit(teller):
    def forge(state: State) -> Step[Literal["on"]]:
        return Step("on", CallAllowed("call_1", "anything"))

    run = teller.agent([look()], before_execute(forge)).run("Look")
    assert run.status == "failed"
    assert teller.looks == []


def test_a_node_that_raises_fails_the_run_until_it_is_mended(teller):
    broken = [True]

    def shaky(state: State) -> Step[Literal["on"]]:
        if broken:
            raise RuntimeError("password=hunter2")
        return Step("on")

    agent = teller.agent([pay(), "Done."], before_execute(shaky), {"ask": False})
    run = agent.run("Pay", principal=ANA)
    assert (run.status, run.reason, teller.payments) == ("failed", "step_error", [])
    assert "hunter2" not in "".join(agent.export())
    broken.clear()
    assert agent.resume(run.id).status == "completed"
    assert teller.payments == [("ada", 100)]


def pager(send):
    def page(state: State) -> Task[Step[Literal["sent", "refused"]]]:
        try:
            ticket = yield from perform(state, send, "wake up", effect="write")
        except Terminal:
            return Step("refused")
        opinion = yield from consult(state, "Be brief.", "Well?")
        return Step("sent", Recorded("ticket", ticket), output=opinion)

    return Graph("pager", "page", [page], [Edge("page", "sent", "completed"), Edge("page", "refused", "blocked")])


def test_a_step_run_again_does_not_repeat_its_own_write(teller):
    pages = []
    graph = pager(lambda text: pages.append(text) or {"ticket": 7})
    run = teller.agent([], graph).run("Page")
    assert run.status == "failed"
    run = teller.agent(["Fine."], graph).resume(run.id)
    assert (run.status, run.output, recorded(run), pages) == (
        "completed",
        "Fine.",
        {"ticket": {"ticket": 7}},
        ["wake up"],
    )


@pytest.mark.parametrize("happened", [True, False])
def test_a_nodes_unknown_write_waits_for_a_person(teller, happened):
    pages = []

    def send(text):
        pages.append(text)
        if len(pages) == 1:
            raise ConnectionError

    agent = teller.agent(["Fine."], pager(send))
    run = agent.run("Page")
    assert agent.resume(run.id).status == run.status == "needs_reconciliation"
    assert agent.reconcile(run.id, run.unsettled[0].id, happened, by=LEE).status == "completed"
    assert len(pages) == (1 if happened else 2)


def mutant(graph, rng):
    edges = list(graph.edges)
    targets = [*graph.nodes, *graph.nodes, "completed", "paused_for_approval", "needs_user_input", "failed"]
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(edges))
        edge = edges[place]
        match rng.randrange(6):
            case 0:
                del edges[place]
            case 1:
                edges.insert(rng.randrange(len(edges)), edges.pop(place))
            case 2:
                guard = rng.choice([lambda state: True, lambda state: len(state.events) % 2])
                edges.insert(0, Edge(edge.source, edge.outcome, rng.choice(targets), guard))
            case _:
                edges[place] = dataclasses.replace(edge, target=rng.choice(targets))
    return Graph(graph.name, graph.start, graph.nodes, edges)


@pytest.mark.parametrize("name", graphs.__all__)
def test_a_mutant_is_refused_or_runs_only_what_was_allowed_or_granted(name, monkeypatch):
    monkeypatch.setattr("interlock.core.runtime.runner.MAX_IDLE_STEPS", 200)
    options = {"classifier": lambda ticket: {"confidence": 1}} if name == "support_desk" else {}
    graph, rng = getattr(graphs, name)(**options), random.Random(name)
    policy = {"ask": Above("amount", 10, per="call"), "deny": Above("amount", 1000, per="call")}
    script = [
        [pay("small", 5), pay("forbidden", 5000), look()],
        [pay("granted", 50), pay("denied", 60), pay("malformed", "lots")],
        pay("denied", 60),
        "Done.",
    ]
    refused = paid = 0
    for _ in range(250):
        try:
            mutated = mutant(graph, rng)
        except GraphError:
            refused += 1
            continue
        bank, permitted = Teller(), {"small"}
        agent = bank.agent(script, mutated, policy)
        run = agent.run("Pay", principal=ANA)
        for _ in range(6):
            if run.approvals and run.approvals[0].arguments["to"] == "granted":
                permitted.add("granted")
                run = grant(agent, run)
            elif run.approvals:
                run = agent.deny(run.id, run.approvals[0].id, by=LEE)
            else:
                run = agent.resume(run.id)
            assert {to for to, _ in bank.payments} <= permitted
        assert len(bank.payments) == len(set(bank.payments))
        paid += len(bank.payments) == 2
    assert refused > 30
    assert paid > 30


def test_a_guard_that_raises_neither_loses_nor_repeats_the_step(teller):
    up = []
    graph = LOOP.derive(Edge("call_model", "calls", "blocked", lambda state: not up[0]))
    agent = teller.agent([pay(), "Done."], graph, {"ask": False})
    run = agent.resume(agent.run("Pay", principal=ANA).id)
    assert (run.status, run.usage.turns) == ("failed", 1)
    up.append(True)
    assert (agent.resume(run.id).usage.turns, teller.payments) == (2, [("ada", 100)])
