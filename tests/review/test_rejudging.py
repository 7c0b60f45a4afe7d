"""Stored runs, judged again. An unchanged policy changes nothing, and a changed one exactly the calls it would."""

import json
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from random import Random

import pytest
from stateful.histories import play
from stateful.moves import MOVES
from stateful.setups import Setup
from support.cancelling import DAY, Plans

from interlock import Principal, Terminal, ToolContext, tool
from interlock.checkpointers import Key, Memory, Sealed, SQLite
from interlock.flows import Talk
from interlock.gateway import Gateway
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg, Ask, Budget, Lookup, Now, Total, User, rule
from interlock.models import Propose, Scripted
from interlock.review.simulation import BadRecording, Changes, SavedRun, rejudge
from interlock.testing import FakeClock

ANA, BO, LEE = Principal("ana", {"pay"}), Principal("bo", {"pay"}), Principal("lee", {"approve"})


class Desk:
    """A user writes the amounts to refund. Once it is `closed`, any tool, model or `deps` that runs is noted."""

    def __init__(self, store=None):
        self.store, self.clock, self.closed, self.ran = store or Memory(), FakeClock(1_800_000_000), False, []

        @tool(effect="read")
        def get_order(ctx: ToolContext, order: str) -> dict:
            """Read an order."""
            self.note("get_order")
            ctx.facts["tier"] = "gold" if ctx.principal == ANA else "plain"
            return {"owner": "ana", "total": 70}

        self.get_order = get_order

    def note(self, what):
        self.ran += [what] * self.closed

    def refund(self, **policy):
        @tool(effect="write", **{"ask": False, "scope": "pay", "repeatable": True} | policy)
        def refund(order: str, amount: int) -> str:
            """Refund."""
            self.note("refund")
            if amount == 13:
                raise Terminal("The bank refused.")
            return "done"

        return refund

    def model(self, prompt):
        self.note("model")
        latest = max(place for place, each in enumerate(prompt.messages) if each.role == "user")
        words = prompt.messages[latest].text.split()[sum(each.role == "result" for each in prompt.messages[latest:]) :]
        if not words:
            return "Done."
        if words[0] == "delegate":
            return Propose("clerk", task="60 60")
        return (
            Propose("get_order", order="7")
            if words[0] == "look"
            else Propose("refund", order="7", amount=int(words[0]))
        )

    def agent(self, *more, name="desk", budget=None, **policy):
        tools, options = [self.get_order, self.refund(**policy), *more], {"name": name, "clock": self.clock}
        graph = agent_loop(*filter(None, [budget]))
        return graph.compile(
            Scripted([self.model] * 20), tools, "", self.store, deps=lambda who: self.note("deps"), **options
        )

    def run(self, agent, text, run_id, who=ANA, later=60):
        self.clock.advance(later)
        return agent.run(text, run_id, who)

    def changes(self, agent):
        """The calls that change, which must be the same from the store and from its export."""
        self.closed, found = True, []
        for export in (None, list(agent.export())):
            runs = list(rejudge(agent, export))
            calls = [(run.id, call) for run in runs for call in run.calls if call.has_changed]
            found.append([(run, call.arguments.get("amount"), call.was.label, call.label) for run, call in calls])
        assert found[0] == found[1] and set(self.ran) <= {"deps"} and runs
        return found[0]


@pytest.fixture
def desk():
    return Desk()


def test_a_new_limit_shows_the_calls_that_it_would_have_caught_and_stores_nothing(any_store):
    desk = Desk(any_store)
    old = desk.agent(ask=Above("amount", 100, per="call"))
    desk.run(old, "20 60", "small")
    old.deny("large", desk.run(old, "500", "large").approvals[0].id, LEE)
    desk.run(old, "5", "no scope", Principal("cy"))
    before = list(old.export())
    assert desk.changes(old) == [] and desk.ran == []
    new = desk.agent(ask=Ask(Above("amount", 50, per="call"), by="finance", people=2))
    assert desk.changes(new) == [
        ("small", 60, "allow", "ask (2 of finance)"),
        ("large", 500, "ask (approve)", "ask (2 of finance)"),
    ]
    assert desk.changes(desk.agent(scope=None)) == [
        ("large", 500, "ask (approve)", "allow"),
        ("no scope", 5, "deny", "allow"),
    ]
    assert list(old.export()) == before


def test_a_total_counts_other_runs_as_they_stood_at_each_moment(desk):
    old = desk.agent()
    desk.run(old, "40", "chat")
    desk.run(old, "13", "refused")  # the bank refuses 13, which then counts for nothing
    desk.run(old, "50", "between")
    desk.run(old, "90", "someone else's", BO)
    desk.clock.advance(60)
    old.reply("chat", "30 10")
    desk.run(old, "95", "next day", later=DAY + 1)
    new = desk.agent(require=Total("amount", per="principal", window=timedelta(days=1)) <= 100)
    assert desk.changes(new) == [("chat", 30, "allow", "deny")]


def test_a_deleted_runs_amounts_and_identities_still_count_in_its_store(desk):
    agent = desk.agent(deny=Above("amount", 100, per="principal", window=DAY), key="order", repeatable=False)
    for run_id, amount in [("gone", "60"), ("denied", "50"), ("repeat", "5")]:
        desk.run(agent, amount, run_id)
    agent.delete("gone")
    assert [(it.was.label, it.label) for run in rejudge(agent) for it in run.calls] == [
        ("deny",) * 2,
        ("ask (approve)",) * 2,
    ]


def test_a_look_up_takes_what_was_recorded_and_is_otherwise_unknown(desk):
    order = Lookup(desk.get_order, order=Arg("order"))
    desk.run(desk.agent(require=order["owner"] == User()["id"]), "80", "looked up")
    desk.run(desk.agent(), "look 60 90", "read by the model")
    desk.run(desk.agent(), "10", "never read")
    assert desk.changes(desk.agent(require=Arg("amount") <= order["total"])) == [
        ("looked up", 80, "allow", "deny"),
        ("read by the model", 90, "allow", "deny"),
        ("never read", 10, "allow", "unknown"),
    ]


def test_a_new_rule_sees_the_facts_the_user_and_the_time_of_then(desk):
    @rule("they are not a gold customer")
    async def is_plain(ctx, call):
        return ctx.facts.get("tier") != "gold"

    old = desk.agent()
    desk.run(old, "1 look 2", "ana")
    desk.run(old, "look 3", "bo", BO, later=DAY)
    assert desk.changes(desk.agent(deny=is_plain)) == [("ana", 1, "allow", "deny"), ("bo", 3, "allow", "deny")]
    noon = datetime.fromtimestamp(1_800_000_000 + DAY / 2, UTC)
    assert desk.changes(desk.agent(require=Now() < noon)) == [("bo", 3, "allow", "deny")]


def test_an_unchanged_rule_gives_the_answer_that_it_gave_then(desk, tmp_path):
    flag = tmp_path / "refunded"

    @rule("it has been refunded")
    def is_refunded(ctx, call):
        return flag.exists()

    desk.run(agent := desk.agent(deny=is_refunded), "10", "first")
    saved = SavedRun.of(agent, "first")
    expected = saved.outcome(agent)
    flag.touch()
    assert desk.changes(agent) == [] and desk.ran == []
    assert saved.outcome(agent) == expected


def test_a_sub_agents_calls_are_judged_by_its_own_policy_and_share_the_runs_total(desk):
    def family(**policy):
        return desk.agent(desk.agent(name="clerk", **policy).as_tool())

    desk.run(family(), "30 delegate", "r")
    assert desk.changes(family()) == []
    assert desk.changes(family(deny=Above("amount", 100, per="run"))) == [("r", 60, "allow", "deny")]
    [run] = rejudge(desk.agent())
    assert ([call.label for call in run.calls], run.delegated) == (["allow", "invalid"], 1)


def test_a_sealed_store_and_its_signed_export_are_read(tmp_path):
    def family(limit):
        return desk.agent(desk.agent(name="clerk", deny=Above("amount", limit, per="principal", window=DAY)).as_tool())

    with closing(Sealed(SQLite(tmp_path / "runs.db"), Key(Key.generate()))) as store:
        desk = Desk(store)
        desk.run(family(500), "delegate", "first")
        desk.run(family(500), "delegate", "second")
        assert desk.changes(family(200)) == [("second", 60, "allow", "deny")]
        assert SavedRun.of(family(200), "second").outcome(family(200))[2].endswith(": deny")


def test_a_forks_copied_calls_are_not_counted_again(desk):
    desk.run(old := desk.agent(), "60 70", "source")
    desk.clock.advance(60)
    old.fork("source", 2, "copy")
    assert {run.id: [call.arguments["amount"] for call in run.calls] for run in rejudge(old)} == {
        "source": [60, 70],
        "copy": [70],
    }
    assert desk.changes(old) == []


def test_a_gateways_calls_are_judged_again(desk):
    def gateway(**policy):
        return Gateway([desk.get_order, desk.refund(**policy)], desk.store, clock=desk.clock)

    for amount in (60, 70, "many"):
        gateway().call("r", "refund", {"order": "7", "amount": amount}, principal=ANA)
    assert desk.changes(gateway()) == []
    assert desk.changes(gateway(ask=Above("amount", 100))) == [("r", 70, "allow", "ask (approve)")]
    assert SavedRun.of(gateway(), "r").outcome(gateway())[0] == 'refund {"amount":60,"order":"7"}: allow'


def settled(plans):
    agent, _ = plans.cooling_off()
    plans.clock.advance(3 * DAY)
    agent.recover()
    assert agent.signal("r", "payment.settled", {"id": "po_1"}, event_id="e1").status == "completed"
    return agent


def test_a_flows_steps_are_judged_in_their_stages():
    agent, asking, narrower = settled(plans := Plans()), Plans(ask=True), Plans()
    narrower.stages[1] = Talk("retain", "Offer.", tools=narrower.stages[1].tools, exits={"goes": "They go."})
    narrower.edges[3] = replace(narrower.edges[3], outcome="goes")
    found = [[*rejudge(each, agent.export())] for each in (agent, asking.agent(), narrower.agent())]
    assert [[(it.tool, it.label) for it in run.calls if it.has_changed] for [run] in found] == [
        [],
        [("pay_back", "ask (approve)")],
        [("leaves", "invalid")],
    ]
    assert [run.had_another_course for [run] in found] == [False, False, True]
    assert (plans.done, asking.done) == (["cancel_plan", "pay_back"], [])


def test_a_saved_run_changes_with_its_flows_edges():
    agent, changed = settled(Plans()), Plans()
    saved = SavedRun.of(agent, "r")
    assert saved.outcome(Plans().agent())[-2:] == [
        "replay: identify -> retain -> cool_off -> cancel -> pay_back -> settle -> ended",
        "replay: completed (ended) at turn 2",
    ]
    changed.edges[3] = replace(changed.edges[3], target="cancel")
    changed.edges[2] = replace(changed.edges[2], target="cool_off")
    assert "replay: identify -> retain -> cancel -> pay_back -> settle -> ended" in saved.outcome(changed.agent())


def test_a_saved_run_keeps_the_totals_of_its_time_and_names_no_other_run(desk, tmp_path):
    def limited(limit, **options):
        return desk.agent(deny=Above("amount", limit, per="principal", window=DAY), **options)

    desk.run(limited(100), "77", "long ago")
    desk.run(limited(100), "80", "ticket-80", later=2 * DAY)
    desk.run(limited(100), "look 30", "r")
    desk.run(limited(100), "11", "later")
    (path := tmp_path / "run.json").write_text(SavedRun.of(limited(100), "r").as_text())
    desk.store, desk.closed, saved = Memory(), True, SavedRun.read(path)
    assert [[*row.amounts().values()] for row in saved.rows] == [[80]] and "ticket-80" not in path.read_text()
    assert [saved.outcome(limited(limit))[1].split()[-1] for limit in (100, 110)] == ["deny", "allow"]
    assert saved.outcome(limited(100, budget=Budget(turns=1)))[-1] == "replay: budget_exceeded (turns) at turn 1"
    assert set(desk.ran) == {"deps"}


def test_the_report_names_the_calls_and_keeps_text_as_text(desk):
    desk.run(desk.agent(), "10 60", "r")
    lines = [line.replace('\\"7\\"', '\\"\\\\u202e\\"') for line in desk.agent().export()]
    assert str(Changes.of(rejudge(desk.agent(deny=Above("amount", 50, per="call")), lines))).splitlines() == [
        "Past calls judged otherwise: 1 (50.0%) of 2, in 1 of the runs",
        "  1  refund  allow -> deny",
        '      r  {"order":"⟨U+202E⟩","amount":60}: The policy denies it: amount is 60, above the limit of 50.',
    ]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda run: run["journal"].append(run["journal"][-2]), "Run r: .*damaged"),
        (lambda run: run["journal"].pop(0), "does not begin"),
        (lambda run: run["journal"][1].update(v=99), "Upgrade interlock"),
        (lambda run: run.pop("created"), '"created"'),
        (lambda run: run.pop("journal"), "not a run that `interlock export` wrote"),
    ],
)
def test_a_damaged_run_is_refused_in_words(desk, damage, said):
    desk.run(agent := desk.agent(), "10", "r")
    damage(run := json.loads(next(agent.export())))
    with pytest.raises(BadRecording, match=said):
        list(rejudge(agent, [run]))


def test_an_unchanged_policy_changes_no_call_of_a_random_history(monkeypatch):
    """The histories have crashes, forks, edits, sub-agents and competing workers. Their clock is made to tick."""
    ticks, now = count(), FakeClock.now
    monkeypatch.setattr(FakeClock, "now", lambda clock: now(clock) + next(ticks) / 100)
    for move in ("redeploy", "approve_after_a_change", "use_the_lax_agent"):
        monkeypatch.delitem(MOVES, move)
    calls = []
    for seed in range(8):
        agent = play(seed, (), setup=replace(Setup.draw(Random(seed)), skewed=False)).world.reader
        calls += [call for run in rejudge(agent) for call in run.calls]
    assert [call for call in calls if call.has_changed] == []
    assert {call.verdict for call in calls} >= {"allow", "ask", "deny"}
