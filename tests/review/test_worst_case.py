"""No run exceeds the worst case that the report states."""

import math
import operator
from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, Field

from interlock import Edge, Graph, Principal, Step, graphs, nodes, tool
from interlock.checkpointers import Memory
from interlock.core.graph.step import Marks, node
from interlock.guards import Above, Arg, Ask, Budget, Looping, Overdrawn, Requester, Spent, rule
from interlock.models import Propose, Scripted
from interlock.review.policy import policy_of
from interlock.review.worst_case import worst_case

ANA = Principal("ana")
PATIENT = Looping(times=1000, turns=1000)


@rule("the amount is odd")
def odd(ctx, call):
    return call.arguments["amount"] % 2


def total(call):
    return call.arguments["amount"] * call.arguments["copies"]


def uncounted_calls(budget):
    """The guard before authorization looks at the turns, not the calls."""
    graph = graphs.agent_loop(budget, loops=PATIENT)
    edges = [replace(e, guard=Spent(budget)) if isinstance(e.guard, Overdrawn) else e for e in graph.edges]
    return Graph("lax", graph.start, graph.nodes, edges)


def checked_afterwards(budget):
    """The budget is looked at after each pass, not before it."""
    graph = graphs.agent_loop(budget, loops=PATIENT)
    edges = [edge for edge in graph.edges if not isinstance(edge.guard, Spent)]
    return Graph("late", graph.start, graph.nodes, [Edge("decide_stop", "continue", "failed", Spent(budget)), *edges])


def consulting(budget):
    def think(state) -> Step[Literal["on"]]:
        yield from nodes.consult(state, "Think.", "Well?", Scripted(["Yes."] * 100))
        return Step("on")

    return graphs.agent_loop(budget, loops=PATIENT).insert(think, "call_model", [Edge("think", "on", "call_model")])


def uncounted_turns(budget):
    """Its cycle crosses a budget guard, but one that never looks at the turns."""
    graph = graphs.agent_loop(budget, loops=PATIENT)
    edges = [replace(e, guard=Overdrawn(budget)) if isinstance(e.guard, Spent) else e for e in graph.edges]
    return Graph("lax", graph.start, graph.nodes, edges)


GRAPHS = {
    "plain": lambda budget: graphs.agent_loop(budget, loops=PATIENT),
    "planning": lambda budget: graphs.plan_and_execute(budget, loops=PATIENT),
    "reflecting": lambda budget: graphs.reflection(budget, critic=Scripted(["{}"] * 100), loops=PATIENT),
    "uncounted calls": uncounted_calls,
    "checked afterwards": checked_afterwards,
    "consulting": consulting,
    "uncounted turns": uncounted_turns,
}

thresholds = st.builds(
    Above,
    st.sampled_from(["amount", "amount", total]),
    st.integers(0, 60),
    st.sampled_from(["run", "call", "principal"]),
)
conditions = st.recursive(
    st.one_of(thresholds, thresholds, st.just(odd)),
    lambda inner: st.builds(operator.or_, inner, inner) | st.builds(operator.and_, inner, inner),
    max_leaves=4,
)
asks = st.lists(st.builds(Ask, conditions | st.none(), st.sampled_from(["approve", Requester()])), max_size=2)
policies = st.fixed_dictionaries(
    {"ask": asks.map(lambda each: each or False), "deny": st.none() | conditions, "repeatable": st.booleans()}
)
caps = {"turns": st.integers(1, 5), "calls": st.none() | st.integers(1, 8), "calls_per_turn": st.integers(1, 4)}
budgets = st.builds(Budget, **caps, whole_run=st.none() | st.builds(Budget, **caps))


def script(rng, child):
    def call():
        if child and rng.random() < 0.4:
            return "helper", {"task": f"Task {rng.random()}"}
        return "pay", {"amount": rng.randint(-3, 30), "copies": rng.randint(1, 2), "memo": str(rng.randint(0, 50))}

    def turn():
        calls = [call() for _ in range(rng.randint(1, 5))]
        if (chance := rng.random()) < 0.15:
            return "Done."
        if chance < 0.35:
            steps = [{"id": f"s{n}", "tool": name, "arguments": given} for n, (name, given) in enumerate(calls)]
            return Propose("plan", steps=steps)
        return [Propose(name, **given) for name, given in calls]

    return Scripted([turn() for _ in range(20)])


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.sampled_from(list(GRAPHS)), budgets, policies), min_size=1, max_size=2),
    st.booleans(),
    st.booleans(),
    st.randoms(use_true_random=True),
)
def test_no_random_run_exceeds_the_worst_case(levels, confirming, handoff, rng):
    play(levels, confirming, handoff, rng)


@settings(max_examples=30)
@given(st.sampled_from(["plain", "planning"]), conditions, st.booleans(), st.randoms(use_true_random=True))
def test_no_random_run_moves_more_than_stated_when_only_the_policy_holds_it_back(kind, condition, asking, rng):
    policy = {"ask": condition} if asking else {"ask": False, "deny": condition}
    play([(kind, Budget(turns=12, calls=60), policy)], False, False, rng)


def play(levels, confirming, handoff, rng):
    """Run an agent, with a sub-agent if there are two levels, for up to three messages."""
    paid = defaultdict(list)
    agent = None
    for depth, (kind, budget, policy) in reversed(list(enumerate(levels))):

        def pay(amount: int, copies: int, memo: str, path=("helper",) * depth) -> str:
            paid[(*path, "pay")].append({"amount": amount, "total": amount * copies, "copies": copies})
            return memo

        schema = {"type": "object", "required": ["amount", "copies", "memo"], "additionalProperties": False}
        schema["properties"] = {"amount": {"type": "integer"}, "copies": {"enum": [1, 2]}, "memo": {"type": "string"}}
        tools = [tool(effect="write", parameters=schema, **policy)(pay)]
        tools += [agent.as_tool("helper", handoff=handoff)] if agent else []
        agent = GRAPHS[kind](budget).compile(script(rng, agent), tools, checkpointer=Memory(), name=f"level{depth}")
    worst = worst_case(policy_of(agent))

    def within(span, usage, payments):
        assert usage[0] <= getattr(worst, span)["turns"]
        assert usage[1] <= getattr(worst, span)["calls"]
        for write in worst.writes:
            reach, made = write.confirmed if confirming else write.alone, payments[write.path]
            assert len(made) <= getattr(reach, span)
            for most in reach.amounts:
                moved = [max(each[most.measure], 0) for each in made]
                assert max(moved, default=0) <= most.per_call
                assert sum(moved) <= min([getattr(most, span), *(each.limit for each in most.per_principal)])

    run, used = None, (0, 0)
    for message in range(3):
        before = {write.path: len(paid[write.path]) for write in worst.writes}
        run = agent.reply(run.id, f"More {message}") if run else agent.run("Pay", principal=ANA)
        while waiting := [each for each in run.approvals if each.scope or confirming]:
            if waiting[0].scope:  # a refusal lets the run go on, and lets nothing through
                run = agent.deny(run.id, waiting[0].id, by=Principal("lee", scopes={"approve"}))
            else:
                run = agent.approve(run.id, waiting[0].id, by=ANA)
        now = run.usage.turns, run.usage.calls
        within("per_message", (now[0] - used[0], now[1] - used[1]), {p: paid[p][n:] for p, n in before.items()})
        within("whole_run", used := now, paid)
        if run.status not in ("completed", "blocked", "needs_user_input"):
            break


def test_a_plan_stays_within_the_stated_calls():
    look = tool(effect="read", name="look")(lambda: "seen")
    model = Scripted([Propose("plan", steps=[{"id": name, "tool": "look"} for name in "ab"]), "Done."])
    agent = graphs.plan_and_execute(Budget(calls=2)).compile(model, [look], checkpointer=Memory())
    assert agent.run("Look").usage.calls <= worst_case(policy_of(agent)).per_message["calls"]


def bounds(function=None, graph=None, **policy):
    def pay(amount: Decimal) -> None: ...

    graph = graph or graphs.agent_loop(Budget(calls=10))
    tools = [tool(effect="write", **policy)(function or pay)]
    return worst_case(policy_of(graph.compile(Scripted([]), tools, checkpointer=Memory())))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"ask": Above("amount", 100)}, (100, 100, 100)),
        ({"ask": False, "deny": Above("amount", 100)}, (100, 100, 100)),
        ({"ask": Above("amount", 100, per="call")}, (100, 1000, math.inf)),
        ({"ask": Above("amount", 100, per="call"), "deny": Above("amount", 300)}, (100, 300, 300)),
        ({"ask": Above("amount", 100) | odd}, (100, 100, 100)),
        ({"ask": Above("amount", 100) & odd}, (math.inf,) * 3),
        ({"ask": Above("amount", 100) & Above("amount", 5, per="call")}, (100, 150, math.inf)),
        ({"ask": False}, (math.inf,) * 3),
    ],
)
def test_the_bound_on_an_amount(policy, expected):
    (most,) = bounds(**policy).writes[0].alone.amounts
    assert (most.per_call, most.per_message, most.whole_run) == expected


def test_the_requester_is_a_person_but_what_their_word_alone_can_do_is_stated_too():
    (write,) = bounds(ask=[Ask(by=Requester()), Ask(Above("amount", 100))]).writes
    assert write.alone.whole_run == 0
    assert write.confirmed.amounts[0].whole_run == 100


@pytest.mark.parametrize(
    ("kind", "default", "most"),
    [
        (Annotated[Decimal, Field(le=50)], 1, 50),
        (Annotated[int, Field(le=50)], 900, math.inf),
        (Annotated[float, Field(le=50)] | str, 1, math.inf),
        (Annotated[int, Field(le=50), AfterValidator(lambda n: n * 100)], 1, math.inf),
    ],
)
def test_a_limit_in_the_type_counts_only_if_nothing_gets_round_it(kind, default, most):
    def pay(amount: kind = default) -> None: ...

    assert bounds(pay, ask=False, require=Arg("amount") >= 0).writes[0].alone.amounts[0].per_call == most


def test_two_amounts_that_share_a_name_bound_nothing():
    ask = Above(lambda call: call.arguments["amount"], 5) & Above(lambda call: 1, 5)
    assert not bounds(ask=ask).writes[0].alone.limited


def test_a_cap_that_no_guard_enforces_is_no_bound():
    budget = Budget(turns=5, calls=10, calls_per_turn=4)
    assert bounds(graph=graphs.agent_loop(budget)).per_message["calls"] == 10
    assert bounds(graph=uncounted_calls(budget)).per_message["calls"] == 20
    assert bounds(graph=checked_afterwards(budget)).per_message["turns"] == 6
    assert bounds(graph=uncounted_turns(budget)).per_message["turns"] == math.inf


def test_nothing_is_vouched_for_once_authorization_is_replaced():
    @node(Marks(role="authorize"))
    def authorize(state) -> Step[Literal["allow", "ask", "deny"]]: ...

    assert not bounds(graph=graphs.agent_loop().derive(nodes=[authorize])).writes[0].alone.limited
