"""A fact, a recorded value and a node's result come back as they were put, and totals are exact."""

import decimal
import enum
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Literal
from uuid import UUID

import pytest
from support.bank import raises
from support.refunds import Shop, calls_of, compiled, delegate, in_conversations, only_in, refund
from support.writes import ANA, LEE

from interlock import Edge, Principal, Recorded, State, Step, Task, Terminal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, rule
from interlock.models import Propose
from interlock.nodes import perform

VALUES = {
    "decimal": Decimal("0.00"),
    "long decimal": Decimal("-1234567890123456789012345678901234.5678"),
    "date": date(2027, 1, 2),
    "naive": datetime(2027, 1, 2, 3, 4, 5, 678),
    "utc": datetime(2027, 1, 2, tzinfo=UTC),
    "offset": datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    "time": time(0, 0),
    "no time": timedelta(0),
    "long time": timedelta(days=-999_999, microseconds=1),
    "uuid": UUID(int=7),
    "bytes": b"\x00\xff",
    "no bytes": b"",
    "tuple": (1, ("a", [2])),
    "set": {1, 2},
    "empty set": set(),
    "frozenset": frozenset({(1, Decimal(2))}),
    "keys": {1: "a", "1": "b", None: "c", (1, 2): "d", date(2027, 1, 2): "e", False: "f"},
    "nested": {"lines": [{"left": Decimal(0), "on": (date(2027, 1, 2),)}]},
    "none": None,
    "plain": [0, 0.0, False, "", "0.00", "2027-01-02", 10**30, "\0\ud800", {}, []],
    "looks tagged": [{"$decimal": "1"}, {"$": "decimal", "value": "1"}, {"__type__": "set"}, ["tuple", [1]]],
}


@dataclass
class Balance:
    left: int


class Tier(enum.Enum):
    NONE = 0


UNKEEPABLE = [Balance(0), Tier.NONE, object(), 0j, range(0), {"deep": [Balance(0)]}, {Tier.NONE: 1}]


def noting(facts, effect="read"):
    @tool(effect=effect, ask=False)
    def note(ctx: ToolContext):
        """Verify some facts."""
        ctx.facts.update(facts)
        return "receipt"

    return note


def recalling(seen):
    @tool(effect="read")
    def recall(ctx: ToolContext):
        """Read the facts."""
        seen.append(dict(ctx.facts))

    return recall


def exactly(values):
    return {name: repr(value) for name, value in values.items()}


NOTHING_LEFT = rule("nothing is left")(lambda ctx, call: not ctx.facts["left"])


@pytest.mark.parametrize("left", [Decimal("0.00"), timedelta(0), b"", set(), None, Decimal("0.01")], ids=repr)
def test_a_false_fact_stays_false(stage, left):
    shop = Shop()
    agent = stage([noting({"left": left}), shop.refund(deny=NOTHING_LEFT)], [Propose("note"), refund(), "Done."])
    run = agent.run("Refund")
    assert shop.payments == ([("A1", 40)] if left else [])
    assert left or calls_of(agent, run, "refund")[0].result["code"] == "denied_by_policy"


@in_conversations
@pytest.mark.parametrize("effect", ["read", "write"])
def test_facts_keep_their_types_now_and_in_the_next_message(stage, effect):
    script = [Propose("note"), Propose("recall"), "Done.", Propose("recall"), "Done."]
    agent = stage([noting(VALUES, effect), recalling(seen := [])], script)
    agent.run("Go", "r")
    agent.reply("r", "Again")
    assert [*map(exactly, seen)] == [exactly(VALUES)] * 2


@only_in("sync", "restart")
def test_facts_keep_their_types_in_a_sub_agent_and_a_fork(stage):
    clerk = compiled([recalling(seen := [])], [Propose("recall"), "Done."], name="clerk")
    agent = stage([noting(VALUES), clerk], [Propose("note"), delegate(), "Done."])
    agent.fork(agent.run("Go").id, turn=2)
    assert [*map(exactly, seen)] == [exactly(VALUES)] * 2


@only_in("sync", "restart")
@pytest.mark.parametrize(
    ("old", "new"),
    [(1, True), (1, Decimal(1)), (Decimal("1.0"), Decimal("1.00")), ("0", Decimal(0)), ([1], (1,)), (5, None)],
    ids=repr,
)
def test_a_fact_that_changes_only_its_type_is_changed(stage, old, new):
    script = [Propose("note"), "Done.", Propose("note"), "Done.", Propose("recall"), "Done."]
    agent = stage([noting(facts := {"left": old}), recalling(seen := [])], script)
    agent.run("Go", "r")
    facts["left"] = new
    agent.reply("r", "Again")
    agent.reply("r", "And now?")
    assert exactly(seen[0]) == {"left": repr(new)}


@only_in("sync", "restart")
def test_a_fact_can_be_changed_in_place_or_removed_but_only_by_a_call_that_succeeds(stage):
    @tool(effect="read")
    def change(ctx: ToolContext, item: int):
        """Change the facts."""
        ctx.facts["seen"].add(item)
        ctx.facts.pop("old", None)
        if item == 3:
            raise Terminal("No.")

    script = [
        Propose("note"),
        Propose("change", item=2),
        Propose("change", item=3),
        "Done.",
        Propose("recall"),
        "Done.",
    ]
    agent = stage([noting({"seen": {1}, "old": None}), change, recalling(seen := [])], script)
    agent.run("Go", "r")
    agent.reply("r", "And now?")
    assert seen == [{"seen": {1, 2}}]


@only_in("sync", "restart")
def test_facts_from_a_receipt_that_was_looked_up_keep_their_types(stage):
    def find(ctx: ToolContext, **arguments):
        ctx.facts.update(VALUES)
        return "receipt"

    tools = [Shop(raises(ConnectionError())).refund(status=find), recalling(seen := [])]
    stage(tools, [refund(), Propose("recall"), "Done."]).run("Go")
    assert exactly(seen[0]) == exactly(VALUES)


@pytest.mark.parametrize("value", [float("inf"), float("nan"), Decimal("NaN"), OrderedDict(), bytearray()], ids=repr)
def test_a_doubtful_fact_is_kept_truly_or_refused(value):
    script = [Propose("note"), Propose("recall"), "Done."]
    run = compiled([noting({"left": value}), recalling(seen := [])], script).run("Go")
    if run.calls[0].outcome == "ok":
        assert seen == [{"left": value}] or exactly(seen[0]) == {"left": repr(value)}
    else:
        assert seen == [{}]


@pytest.mark.parametrize("value", UNKEEPABLE, ids=lambda value: type(value).__name__)
def test_a_read_that_sets_a_fact_of_another_type_fails(value):
    shop = Shop()
    tools = [noting({"left": value}), shop.refund(deny=NOTHING_LEFT)]
    run = compiled(tools, [Propose("note"), refund(), "Done."]).run("Refund")
    assert (run.calls[0].outcome, "left" in run.calls[0].result["message"], shop.payments) == ("error", True, [])


@only_in("sync", "restart", "hand-off")
@pytest.mark.parametrize(
    "used_up",
    [lambda facts: facts["used"], lambda facts: facts.get("used"), lambda facts: any(facts.values())],
    ids=["index", "get", "values"],
)
def test_a_write_that_sets_a_fact_of_another_type_keeps_its_receipt_and_later_rules_deny(stage, used_up):
    shop = Shop()
    deny = rule("it is used up")(lambda ctx, call: used_up(ctx.facts))
    tools = [noting({"used": Balance(1)}, "write"), shop.refund(deny=deny)]
    agent = stage(tools, [Propose("note"), "Done.", refund(), "Done."])
    (call,) = calls_of(agent, agent.run("Go", "r"), "note")
    agent.reply("r", "Refund")
    assert (call.outcome, call.result, shop.payments) == ("ok", "receipt", [])


def with_node(node):
    return agent_loop().insert(node, before="call_model", edges=[Edge(node.__name__, "done", "call_model")])


@only_in("sync", "async", "restart")
def test_recorded_values_keep_their_types(stage):
    seen = []

    def keep(state: State) -> Step[Literal["done"]]:
        seen.append(dict(state.values))
        return Step("done", *(Recorded(name, value) for name, value in VALUES.items() if not state.values))

    agent = stage([], ["One.", "Two.", "Three."], graph=with_node(keep))
    agent.run("Go", "r")
    agent.reply("r", "Again")
    agent.reply(agent.fork("r", turn=2).id, "Again")
    assert [*map(exactly, seen)] == [{}, *[exactly(VALUES)] * (len(seen) - 1)]


def test_a_recorded_value_does_not_change_with_the_object_that_it_was_made_from():
    basket, seen = [1], []

    def keep(state: State) -> Step[Literal["done"]]:
        seen.append(repr(state.values.get("basket")))
        return Step("done", Recorded("basket", basket))

    agent = compiled([], ["One.", "Two."], graph=with_node(keep))
    agent.run("Go", "r")
    basket.append(2)
    agent.reply("r", "Again")
    assert seen == ["None", "[1]"]


@pytest.mark.parametrize("value", UNKEEPABLE, ids=lambda value: type(value).__name__)
def test_a_node_that_records_another_type_fails(value):
    def keep(state: State) -> Step[Literal["done"]]:
        return Step("done", Recorded("left", value))

    run = compiled([], ["Done."], graph=with_node(keep)).run("Go")
    assert (run.status, run.reason, "left" in run.detail) == ("failed", "step_error", True)


@only_in("sync", "restart")
@pytest.mark.parametrize("effect", ["read", "write"])
def test_what_perform_gives_keeps_its_type_when_the_step_runs_again(stage, effect):
    seen, calls = [], []

    def fetch():
        calls.append(1)
        return VALUES

    def settle():
        if len(seen) == 1:
            raise Terminal("Not yet.")

    def check(state: State) -> Task[Step[Literal["done"]]]:
        seen.append((yield from perform(state, fetch, effect=effect)))
        yield from perform(state, settle, effect="read")
        return Step("done")

    agent = stage([], ["Done."], graph=with_node(check))
    assert [agent.run("Go", "r").status, agent.resume("r").status] == ["failed", "completed"]
    assert (calls, [*map(exactly, seen)]) == ([1], [exactly(VALUES)] * 2)


def test_a_nodes_write_that_returns_another_type_is_not_made_again():
    calls = []

    def charge():
        calls.append(1)
        return Balance(0)

    def checkout(state: State) -> Task[Step[Literal["done"]]]:
        yield from perform(state, charge, effect="write")
        return Step("done")

    agent = compiled([], ["Done."], graph=with_node(checkout))
    agent.run("Go", "r")
    assert (agent.resume("r").unsettled, calls) == ([], [1])


@only_in("sync", "restart")
def test_a_receipt_that_a_person_gives_for_a_nodes_write_keeps_its_type(stage):
    seen = []

    def charge():
        raise ConnectionError

    def checkout(state: State) -> Task[Step[Literal["done"]]]:
        seen.append((yield from perform(state, charge, effect="write")))
        return Step("done")

    agent = stage([], ["Done."], graph=with_node(checkout))
    agent.reconcile("r", agent.run("Go", "r", ANA).unsettled[0].id, True, LEE, {"left": Decimal("0.00")})
    assert seen == [{"left": Decimal("0.00")}]


# Totals

CONTEXTS = [
    pytest.param({"prec": 2}, id="two digits"),
    pytest.param({"prec": 1, "rounding": decimal.ROUND_DOWN}, id="rounding down"),
    pytest.param({"prec": 1, "rounding": decimal.ROUND_UP}, id="rounding up"),
    pytest.param({"prec": 2, "traps": [decimal.Inexact, decimal.FloatOperation]}, id="traps"),
    pytest.param({"Emax": 1, "traps": []}, id="small exponents"),
]


@only_in("sync", "async", "plan", "sub-agent")
@pytest.mark.parametrize("context", CONTEXTS)
@pytest.mark.parametrize("per", ["run", "principal"])
def test_a_total_is_exact_whatever_the_applications_decimal_context(stage, context, per):
    shop, amounts = Shop(), ["96.99", "0.45", "2.45", "0.11", "0.01"]
    calls = [refund(f"order-{n}", amount) for n, amount in enumerate(amounts)]
    agent = stage([shop.refund(deny=Above("amount", 100, per=per))], [*calls[:2], calls[2:], "Done."])
    with decimal.localcontext(**context):
        agent.run("Refund", principal=ANA)
    assert [str(amount) for _, amount in shop.payments] == amounts[:4]


@pytest.mark.parametrize("per", ["call", "run"])
def test_an_amount_with_more_digits_than_the_default_context_keeps_is_over_the_limit(per):
    shop = Shop()
    compiled([shop.refund(deny=Above("amount", 100, per=per))], [refund(amount=f"100.{1:040}"), "Done."]).run("Go")
    assert shop.payments == []


def test_amounts_that_a_small_context_would_round_alike_are_different_writes():
    shop = Shop()
    with decimal.localcontext(prec=2):
        run = compiled([shop.refund()], [refund(amount="40.1"), refund(amount="40.2"), "Done."]).run("Go")
    assert (run.status, [str(amount) for _, amount in shop.payments]) == ("completed", ["40.1", "40.2"])


def worth(call):
    return call.arguments["amount"]


LIMITS = {
    "none": {},
    "per call": {"ask": Above("amount", 100, per="call")},
    "per run": {"ask": Above("amount", 1000)},
    "per principal": {"ask": Above("amount", 1000, per="principal")},
}


@pytest.mark.parametrize("other", LIMITS)
@pytest.mark.parametrize("value", ["amount", worth], ids=["argument", "function"])
@pytest.mark.parametrize("per", ["run", "principal"])
@pytest.mark.parametrize("keeper", ["parent", "sub-agent"])
def test_a_total_counts_the_other_agents_tool_of_the_same_name(keeper, per, value, other):
    shop, store = Shop(), Memory()
    first, second = (
        (shop.refund(**LIMITS[other]), refund("B2", 60)),
        (shop.refund(ask=Above(value, 100, per)), refund("A1", 60)),
    )
    (childs, childs_call), (parents, parents_call) = (first, second) if keeper == "parent" else (second, first)
    clerk = compiled([childs], [childs_call, "Done."], store, name="clerk")
    script = [delegate(), parents_call] if keeper == "parent" else [parents_call, delegate()]
    run = compiled([parents, clerk], [*script, "Done."], store).run("Refund", principal=ANA)
    assert (run.status, shop.payments) == ("paused_for_approval", [("B2", 60)])


@pytest.mark.parametrize(("who", "paid"), [(ANA, 1), (Principal("bob"), 2)])
def test_a_principals_total_counts_a_sub_agent_of_their_earlier_run(who, paid):
    shop, store = Shop(), Memory()
    clerk = compiled([shop.refund(ask=Above("amount", 100))], [refund("B2", 60), "Done."], store, name="clerk")
    tools = [shop.refund(ask=Above("amount", 100, per="principal")), clerk]
    compiled(tools, [delegate(), "Done."], store).run("Refund", principal=ANA)
    compiled(tools, [refund("A1", 60), "Done."], store).run("Refund", principal=who)
    assert len(shop.payments) == paid


def test_a_sub_agents_write_counts_once_and_not_at_all_if_it_did_not_happen():
    shop, store = Shop(raises(ConnectionError())), Memory()
    limited = shop.refund(ask=Above("amount", 100) | Above("amount", 100, per="principal"))
    clerk = compiled([limited], [refund("B2", 60), refund("B2", 60), "Done."], store, name="clerk")
    agent = compiled([limited, clerk], [delegate(), refund(), "Done."], store)
    run = agent.reconcile("r", agent.run("Refund", "r", ANA).unsettled[0].id, False, LEE)
    assert (run.status, shop.payments) == ("completed", [("B2", 60), ("A1", 40)])
