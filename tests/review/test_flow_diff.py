"""`diff` speaks of every change to a flow, and passes only those that cannot let it do more."""

from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field
from support.cancelling import Plans

from interlock import Edge, tool
from interlock.checkpointers import Memory
from interlock.flows import Say
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Arg, Count, Lookup, Result
from interlock.models import Scripted
from interlock.review.diff import diff
from interlock.review.policy import policy_of, read_snapshot, snapshot


def stage(name, **changes):
    def edit(plans):
        given = {key: value(plans) if callable(value) and key != "payload" else value for key, value in changes.items()}
        plans.stages = [replace(it, **given) if it.name == name else it for it in plans.stages]

    return edit


def edges(source, outcome, *rows):
    """Route an outcome by these rows, each a target and perhaps a guard."""

    def edit(plans):
        plans.edges = [it for it in plans.edges if (it.source, it.outcome) != (source, outcome)]
        plans.edges += [Edge(source, outcome, *row) for row in rows]

    return edit


def tools(*names):
    return lambda plans: [plans.original.all_tools[name] for name in names]


def without(name):
    def edit(plans):
        plans.stages = [it for it in plans.stages if it.name != name]
        plans.edges = [it for it in plans.edges if it.source != name]

    return edit


def agent(*edits):
    plans = Plans()
    plans.original = plans.flow
    for edit in edits:
        edit(plans)
    return plans.agent()


def changes(old, new):
    return [(each.verdict, each.sentence) for each in diff(policy_of(old), policy_of(new))]


class Small(BaseModel):
    id: str
    amount: int = Field(le=10)


class Large(BaseModel):
    id: str
    amount: int = Field(le=99)


TRIES = Count("check_code")
KNOWN = Result("check_code")["customer_id"] == "c1"
REVERSIBLE = {
    "cancel_plan can now be called in identify": [stage("identify", tools=tools("check_code", "cancel_plan"))],
    "cool_off now waits 3 seconds, was 3 days": [stage("cool_off", timeout=timedelta(seconds=3))],
    "settle now waits 50 days, was 5 days": [stage("settle", timeout=timedelta(days=50))],
    "settle now takes payment.settled whatever its id": [stage("settle", match={})],
    "in identify, when check_code fails, the run no longer goes to escalated": [edges("identify", "failed")],
    "is at least 5; before, if": [edges("identify", "failed", ("escalated", TRIES >= 5))],
}


@pytest.mark.parametrize("sentence", REVERSIBLE)
def test_a_looser_change_is_named_and_its_reverse_passes(sentence):
    ((verdict, said),) = changes(agent(), agent(*REVERSIBLE[sentence]))
    assert verdict == "looser" and sentence in said
    assert [verdict for verdict, _ in changes(agent(*REVERSIBLE[sentence]), agent())] == ["tighter"]


FAILING = {
    "when the model chooses leaves, the run now goes to cancel, was to cool_off": [
        edges("retain", "leaves", ("cancel",)),
        without("cool_off"),
    ],
    "the model can now leave identify by trusts": [
        stage("identify", exits={"trusts": "They seem honest."}),
        edges("identify", "trusts", ("retain",)),
    ],
    "when check_code fails, the run now goes to retain": [edges("identify", "failed", ("retain", TRIES >= 3))],
    "when give_month succeeds, the run no longer goes to retained": [edges("retain", "give_month")],
    "when give_month succeeds, the run now goes to retained if": [edges("retain", "give_month", ("retained", KNOWN))],
    "the model can no longer leave cool_off by stays": [stage("cool_off", exits={}), edges("cool_off", "stays")],
    "pay_back now gives pay_back 900 as its amount, was the unused from cancel_plan": [
        stage("pay_back", arguments={"customer_id": Result("check_code")["customer_id"], "amount": 900})
    ],
    "when the user writes again, the run now goes to retain": [edges("ended", "message", ("retain",))],
    "when staff hand the run back, the run now goes to cancel": [edges("escalated", "handed_back", ("cancel",))],
    "when pay_back is not approved, the run now goes to settle": [edges("pay_back", "declined", ("settle",))],
    "when cancel_plan fails, the run now goes to blocked": [edges("cancel", "failed", ("blocked",))],
    'ended now says "Bye."': [stage("ended", say="Bye.")],
    "the instructions of retain changed": [stage("retain", instructions="Give what they ask.")],
    'the exit leaves of retain now reads "At once."': [stage("retain", exits={"leaves": "At once."})],
    "settle now waits for paid": [stage("settle", event="paid")],
    "settle now waits until": [stage("settle", timeout=Result("pay_back")["due"])],
    "settle now needs": [stage("settle", match={"id": "po_1"})],
    "ended now ends the run as failed": [stage("ended", status="failed")],
    "give_month can now be called in reinstate": [stage("reinstate", tool=lambda it: tools("give_month")(it)[0])],
}


@pytest.mark.parametrize("sentence", FAILING)
def test_a_change_that_could_loosen_fails(sentence):
    assert [
        it for verdict, it in changes(agent(), agent(*FAILING[sentence])) if verdict != "tighter" and sentence in it
    ]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (stage("settle", match={}, by="finance"), stage("settle", match={}), "looser"),
        (stage("settle", match={}, by="finance"), stage("settle", match={}, by="anyone"), "undecidable"),
        (stage("settle", payload=Small), stage("settle", payload=Large), "looser"),
        (stage("settle", payload=Large), stage("settle", payload=Small), "tighter"),
        (stage("settle", payload=Small), stage("settle"), "looser"),
        (edges("identify", "check_code", ("retain", KNOWN)), stage("settle"), "looser"),
        (stage("settle"), edges("identify", "check_code", ("retain", KNOWN)), "tighter"),
        (stage("settle"), edges("retain", "leaves", ("cool_off", KNOWN)), "tighter"),
        (stage("settle"), edges("cancel", "done", ("escalated", KNOWN), ("pay_back",)), "tighter"),
        (stage("settle"), edges("cancel", "done", ("pay_back", KNOWN), ("ended",)), "looser"),
        (
            stage("ended", say=Say("{n}", n=Result("pay_back")["id"])),
            stage("ended", say=Say("{n}", n=Result("check_code")["secret"])),
            "undecidable",
        ),
        (
            edges("identify", "check_code", ("escalated", Arg("code") == "0"), ("retain", KNOWN)),
            edges("identify", "check_code", ("retain", KNOWN), ("escalated", Arg("code") == "0")),
            "undecidable",
        ),
    ],
)
def test_the_worst_verdict_on_a_change(old, new, verdict):
    assert changes(agent(old), agent(new))[0][0] == verdict


def test_another_start_is_looser():
    def starting(name):
        plans = Plans()
        plans.edges.append(Edge("ended", "message", "identify"))
        return type(plans.flow)("cancellation", name, plans.stages, plans.edges).compile(
            Scripted([]), checkpointer=Memory()
        )

    assert changes(starting("identify"), starting("retain")) == [
        ("looser", "the flow now starts at retain, was at identify")
    ]


def test_a_name_or_another_way_to_write_a_guard_is_no_change():
    assert not changes(agent(), agent(edges("identify", "failed", ("escalated", (~(TRIES < 3)).named("too many")))))


def test_a_snapshot_holds_the_whole_flow(tmp_path):
    (file := tmp_path / "policy.json").write_text(snapshot(policy_of(agent(stage("settle", payload=Small)))))
    assert not diff(read_snapshot(file), policy_of(agent(stage("settle", payload=Small))))
    assert diff(read_snapshot(file), policy_of(agent(stage("settle", payload=Large))))[0].verdict == "looser"


def test_the_code_behind_a_guard_and_a_look_up_is_compared():
    def guarded(limit, allowed):
        @tool(effect="read")
        def is_open() -> bool:
            """Whether the desk is open."""
            return allowed

        def patient(state):
            return state.usage.turns > limit

        return agent(edges("identify", "check_code", ("escalated", patient), ("retain", Lookup(is_open))))

    assert not changes(guarded(1, True), guarded(1, True))
    assert changes(guarded(1, True), guarded(9, True))[0][0] == "undecidable"
    assert "look-up is_open" in changes(guarded(1, True), guarded(1, False))[0][1]


def test_dropping_the_flow_is_looser_and_its_steps_go_unmentioned():
    flowing = agent()
    plain = agent_loop().compile(
        Scripted([]), flowing.flow.all_tools.values(), checkpointer=Memory(), name="cancellation"
    )
    assert [verdict for verdict, _ in changes(flowing, plain)] == ["looser"]


@pytest.mark.parametrize(
    "host",
    [
        lambda inner: agent_loop().compile(Scripted([]), [inner.as_tool()], checkpointer=Memory()),
        lambda inner: Gateway(flow=inner.flow, checkpointer=Memory()),
    ],
)
def test_a_flow_is_compared_as_a_sub_agent_and_behind_a_gateway(host):
    assert not changes(host(agent()), host(agent()))
    ((verdict, said),) = changes(host(agent()), host(agent(stage("cool_off", timeout=3))))
    assert verdict == "looser" and said.endswith("cool_off now waits 3 seconds, was 3 days")
