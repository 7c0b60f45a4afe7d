"""What the report, `check` and `diff` learn from the solver."""

import json
import math
import sys
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from click.testing import CliRunner
from pydantic import Field
from support.cancelling import Plans

from interlock import Edge, Principal, proofs, tool
from interlock.checkpointers import Memory, SQLite
from interlock.core.policy.condition import Formula
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.gateway import Gateway
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import (
    Above,
    Approved,
    Arg,
    Ask,
    Called,
    Count,
    If,
    Lookup,
    Now,
    Possible,
    Result,
    Total,
    Whenever,
    rule,
)
from interlock.hosts.cli import main
from interlock.models import Propose, Scripted
from interlock.review.code import code_of
from interlock.review.conditions import when_of
from interlock.review.diagram import draw
from interlock.review.diff import diff, examples
from interlock.review.diff.restoring import node_of
from interlock.review.findings import findings
from interlock.review.policy import policy_of, read_snapshot, snapshot
from interlock.review.report import claims, markdown_report
from interlock.review.worst_case import worst_case

amount, HOUR = Arg("amount"), 3600


def write(name="pay", kind=Decimal, **policy):
    def body(amount: kind) -> dict:
        return {}

    return tool(name=name, description=name, effect="write", **{"ask": False, **policy})(body)


@tool(effect="read")
def sign_in() -> bool:
    """Sign in."""


@tool(effect="read")
def limit() -> int:
    """The customer's limit."""


@rule("it looks odd")
def odd(ctx, call):
    return False


def loop(*tools, script=(), store=None, graph=agent_loop, **options):
    return graph().compile(Scripted(script), tools, "", store or Memory(), name="payer", **options)


def gateway(*tools, **options):
    return Gateway(tools, Memory(), name="payer", **options)


def found(agent):
    policy = policy_of(agent)
    return {each.code: each for each in findings(policy, worst_case(policy))}


def report(agent):
    return markdown_report(policy_of(agent)).replace("\\", "")


def changes(old, new):
    return [(each.verdict, each.sentence) for each in diff(policy_of(old), policy_of(new))]


@pytest.fixture
def interlock(monkeypatch):
    def run(*arguments):
        for place, each in enumerate(arguments):
            monkeypatch.setattr(sys.modules[__name__], f"given{place}", each, raising=False)
        words = (f"{__name__}:given{n}" if hasattr(it, "definition") else str(it) for n, it in enumerate(arguments))
        return CliRunner().invoke(main, list(words))

    return run


@pytest.fixture
def stored(tmp_path):
    def through_a_snapshot(agent):
        (file := tmp_path / "policy.json").write_text(snapshot(policy_of(agent)))
        return read_snapshot(file)

    return through_a_snapshot


@pytest.mark.parametrize("host", [loop, gateway])
def test_check_fails_on_a_claim_that_is_not_proved(interlock, host):
    pay = write(ask=Above("amount", 100), deny=odd)
    holding, broken = (Whenever(pay, (amount <= most) | Approved()) for most in (100, 99))
    assert interlock("check", host(pay, claims=[holding])).exit_code == 0
    for claim in (broken, Whenever(pay, ~rule("another")(odd.function))):
        result = interlock("check", host(pay, claims=[holding, claim]), "--json")
        first = json.loads(result.stdout)["findings"][0]
        assert (result.exit_code, first["code"], len(first["details"])) == (1, "claim_not_proved", 1)


def test_a_sub_agents_claims_are_checked_too():
    inner = loop(write(ask=True), sign_in, claims=[Whenever("pay", Called(sign_in))])
    assert found(loop(inner.as_tool("helper")))["claim_not_proved"].subjects == ("helper",)


def test_the_report_opens_with_the_claims_and_says_what_a_name_stands_for():
    pay = write(require=amount <= 50)
    text = report(loop(pay, claims=[Possible(pay), Whenever(pay, (amount < 50).named("the amount is small"))]))
    opening = text[text.index("\n## ") : text.index("## Findings")]
    assert "**broken**: Whenever pay is called, the amount is small. That is: the amount is less than 50." in opening
    assert opening.index("2. pay(amount=50) is sent") < opening.index("**proved**: Some run calls pay.")
    assert len(claims.ASSUMPTIONS) == len(proofs.ASSUMPTIONS)
    assert all(each in text for each in claims.ASSUMPTIONS)


def steps(failure="done"):
    stages = [Talk("talk", exits={"go": "Go."}), Do("one", write("one"), {"amount": 5})]
    stages += [Do("two", write("two"), {"amount": 7}), End("odd", "Odd."), End("done", "Done.")]
    edges = [Edge("talk", "go", "one"), Edge("one", "done", "odd", ~Called("one")), Edge("one", "done", "two")]
    edges += [Edge("one", "failed", "done"), Edge("two", "done", "done"), Edge("two", "failed", failure)]
    return Flow("steps", "talk", stages, edges).compile(Scripted([]), checkpointer=Memory())


def test_flaws_are_found_with_no_claims():
    ruled = found(loop(write("a", require=[amount > 5, amount < 3]), write("b", require=amount < 5, ask=amount > 9)))
    assert (ruled["impossible_rule"].subjects, ruled["never_asked"].subjects) == (("a",), ("b",))
    flowing = found(steps())
    assert (flowing["unreachable_stage"].subjects, flowing["half_done"].subjects) == (("odd",), ("one",))
    assert "half_done" not in found(steps("escalated"))
    assert "half_done" in found(loop(steps().as_tool()))


def test_the_most_for_each_write_and_in_all():
    tools = write("a", ask=Above("amount", 100)), write("b", require=[amount <= 30, Count("b") < 3]), write(ask=True)
    worst = worst_case(policy_of(loop(*tools)))
    assert [[it.whole_run for it in each.alone.amounts] for each in worst.writes] == [[100], [90], []]
    assert worst.money == 190
    assert worst_case(policy_of(loop(*tools, write("d", ask=amount > 10)))).money == math.inf
    assert worst_case(policy_of(steps())).money == 12


def test_a_number_of_unknown_meaning_keeps_the_headline_from_promising_a_sum():
    @tool(effect="write", ask=False)
    def send(montant: int) -> None: ...

    assert worst_case(policy_of(loop(write(ask=Above("amount", 100)), send))).money == math.inf


def test_what_follows_a_decision_by_staff_is_stated_apart():
    stages = [Wait("decide", "Wait.", event="decision", by="boss"), Do("pay", write(), {"amount": 900}), End("end", "")]
    edges = [Edge("decide", "arrived", "pay"), Edge("pay", "done", "end"), Edge("pay", "failed", "escalated")]
    text = report(Flow("f", "decide", stages, edges).compile(Scripted([]), checkpointer=Memory()))
    assert "| pay | Nothing, since no run can call it without a person. Once staff let" in text
    assert "its amount is at most 900 in the whole run" in text


def test_the_report_is_plain_about_hand_overs_scopes_and_status_checks():
    @tool(effect="write", ask=False, ends="escalated", idempotent=True)
    def transfer(summary: str) -> None: ...

    agent = loop(transfer, write(ask=Above("amount", 100), status=lambda amount: None))
    text = report(agent)
    assert "| transfer | It takes no amount, and hands the run to staff. |" in text
    assert "A new conversation is a new run, and starts a run's totals again." in text
    assert "repeats an earlier one waits for someone with the approve scope" in text
    assert "outcome is unknown, an escalation and a spent budget wait for someone with the approve scope" in text
    assert "**Scope**: A permission" in text and "**Run**: One conversation" in text
    assert "Give it a status check" not in text


def claiming(*rules):
    return loop(write(), sign_in, claims=[Whenever("pay", each) for each in rules])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ([amount <= 5], [], "a claim was removed"),
        ([amount <= 5], [amount <= 6], "a claim was weakened"),
        ([Approved("boss")], [Approved()], "a claim was weakened"),
        ([Called(sign_in) & (amount <= 5)], [Called(sign_in)], "a claim was weakened"),
    ],
)
def test_diff_fails_on_a_claim_that_was_removed_or_weakened(stored, old, new, said):
    (change,) = diff(stored(claiming(*old)), policy_of(claiming(*new)))
    assert change.verdict == "looser" and said in change.sentence
    assert [verdict for verdict, _ in changes(claiming(*new), claiming(*old))] == ["tighter"]


def test_splitting_a_claim_is_no_change():
    assert not changes(claiming(Called(sign_in) & (amount <= 5)), claiming(amount <= 5, Called(sign_in)))


@pytest.mark.parametrize("host", [loop, gateway])
@pytest.mark.parametrize(
    ("old", "new", "least", "most", "before"),
    [
        ({"ask": Above("amount", 100)}, {"ask": Above("amount", 500)}, 100, 500, "asked someone with the approve"),
        ({"ask": True}, {"ask": amount > 5}, -math.inf, 5, "always asked"),
        ({"require": amount <= 10}, {"require": amount <= 20}, 10, 20, "required that the amount is at most 10"),
        ({"deny": odd | (amount > 1)}, {"deny": odd | (amount > 2)}, 1, 2, "was denied when it looks odd or"),
        ({"require": amount <= Lookup(limit)}, {"require": amount <= Lookup(limit) + 1}, -math.inf, math.inf, "limit"),
        ({"kind": Annotated[int, Field(le=5)]}, {"kind": Annotated[int, Field(le=9)]}, 5, 9, "no amount above 5"),
    ],
)
def test_a_looser_change_is_shown_by_a_call_even_from_a_snapshot(stored, host, old, new, least, most, before):
    was, now = host(write(**old)), host(write(**new))
    (example,) = examples(stored(was), policy_of(now))
    assert least < Decimal(example.story[-1].removeprefix("pay(amount=").partition(")")[0]) <= most
    assert before in example.before
    assert not examples(stored(now), policy_of(was))


def test_a_gateways_stored_runs_are_counted(interlock, tmp_path):
    Gateway([write()], SQLite(tmp_path / "runs.db"), name="payer").call("r", "pay", {"amount": 1})
    interlock("review", gateway(write()), "-o", tmp_path / "report.md", "--store", tmp_path / "runs.db")
    assert "## What 1 run did" in (tmp_path / "report.md").read_text(encoding="utf-8")
    interlock("draw", gateway(write()), "-o", tmp_path / "run.mmd", "--store", tmp_path / "runs.db", "--run", "r")
    assert "execute" in (tmp_path / "run.mmd").read_text(encoding="utf-8")


def test_diff_prints_the_call(interlock):
    result = interlock("diff", loop(write(require=Called(sign_in)), sign_in), loop(write(), sign_in))
    assert result.exit_code == 1
    assert result.output.endswith(
        "with nobody's approval.\n             Before, pay required that sign_in has succeeded.\n"
    )


def test_a_looser_flow_is_shown_by_a_run(stored):
    plans = Plans()
    tools = [*plans.stages[0].tools, plans.flow.all_tools["cancel_plan"]]
    plans.stages[0] = Talk("identify", tools=tools, exits={"trusts": "They seem honest."})
    plans.edges.append(Edge("identify", "trusts", "retain"))
    call, edge = examples(stored(Plans().agent()), policy_of(plans.agent()))
    assert (
        call.story[-1].startswith("cancel_plan(")
        and call.before == "Before, cancel_plan could not be called in identify."
    )
    assert edge.story[-2:] == ("The model takes the exit trusts.", "The run goes from identify to retain.")
    assert not plans.done


@pytest.mark.parametrize(
    "rule",
    [
        (amount > 1) & (amount < 9.5) & ~Arg("kind").is_in(["a", 2, True]) | odd,
        Total("amount", per="principal", window=timedelta(hours=2)) + Total(1, per=Arg("to")) <= 5,
        (Now() - Result("get", id=Arg("id"))["at"].as_time() < timedelta(days=3)) & (Arg("day") > date(2020, 1, 2)),
        Arg("lines").all(lambda it: (it["n"] > 0) & (it["n"] < 5) & it["ok"]) & Called("a").since("b"),
        If(odd, 1, 2) > amount,
        Above("amount", 5, per="principal", window=60) | ~Above("amount", 7, per="call"),
    ],
)
def test_a_rule_comes_back_from_its_stored_form(rule):
    assert Formula(node_of(when_of(rule, code_of), lambda when: odd)).outline() == rule.outline()


def finance(when=None, **options):
    return Ask(when, by="finance", **options)


TO_DIRECTOR = {"escalate_to": "director", "escalate_after": 4 * HOUR}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (finance(people=2), finance(), "by someone with the finance scope, was by 2 people with the finance scope"),
        (finance(people=3), finance(people=2), "by 2 people"),
        (finance(), finance(**TO_DIRECTOR), "(or, after 4 hours with no answer, the director scope), was by"),
        (finance(**TO_DIRECTOR), finance(escalate_to="director", escalate_after=2 * HOUR), "after 2 hours"),
        ([finance(), finance(amount > 10, people=2)], finance(), "when the amount is more than 10, was by 2"),
        ([finance(), finance(amount > 10, people=2)], [finance(), finance(amount > 20, people=2)], "than 10"),
        ([finance(**TO_DIRECTOR), finance(amount > 10)], finance(**TO_DIRECTOR), "director"),
    ],
)
def test_fewer_people_or_an_easier_escalation_is_looser(stored, old, new, said):
    was, now = loop(write(ask=old)), loop(write(ask=new))
    found = diff(stored(was), policy_of(now))
    assert found[0].verdict == "looser" and said in found[0].sentence
    assert {verdict for verdict, _ in changes(now, was)} == {"tighter"}
    assert not diff(stored(was), policy_of(was))


def test_an_escalation_to_another_scope_is_looser_both_ways():
    one, other = (loop(write(ask=finance(escalate_to=it, escalate_after=HOUR))) for it in ("director", "intern"))
    assert changes(one, other)[0][0] == changes(other, one)[0][0] == "looser"


def test_the_report_and_the_diagram_say_who_approves():
    agent = loop(write(ask=finance(people=2, **TO_DIRECTOR)))
    assert "asks 2 people with the finance scope (or, after 4 hours with no answer, the director scope)" in report(
        agent
    )
    assert all(word in draw(agent, "mermaid").decode() for word in ("2 people", "director"))


def test_diff_says_which_open_runs_a_deploy_would_disturb(interlock, tmp_path):
    store = SQLite(file := tmp_path / "runs.db")
    old = loop(write(ask=finance()), script=[Propose("pay", amount=5), "Done."], store=store)
    waiting = old.run("Pay.", "waits")
    done = old.run("Pay.", "done")
    old.approve(done.id, done.approvals[0].id, Principal("lee", {"finance"}))

    def disturbed(new, *options):
        return json.loads(interlock("diff", old, new, "--json", *options).stdout)["runs"]

    stricter = loop(write(ask=finance(people=2)))
    assert disturbed(old, "--runs") == {"open_runs": 1, "asked_again": [], "refused": []}
    assert disturbed(stricter, "--store", file)["asked_again"] == ["waits"]
    assert disturbed(loop(write(ask=finance()), graph=plan_and_execute), "--store", file)["refused"] == ["waits"]
    result = interlock("diff", old, stricter, "--store", file)
    assert (
        result.exit_code == 0 and "would disturb 1 of 1 open run." in result.output and "again: waits." in result.output
    )
    assert old.get("waits").approvals == waiting.approvals
    assert interlock("diff", old, stricter, "--runs").exit_code == 2
    assert interlock("diff", old, stricter, "--store", tmp_path / "typo.db").exit_code == 2
