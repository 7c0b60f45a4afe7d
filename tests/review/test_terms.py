import json
from datetime import timedelta
from math import inf

import pytest

from interlock import InterlockError, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg, If, Lookup, Now, Total, rule
from interlock.models import Scripted
from interlock.review.diff import diff
from interlock.review.findings import findings
from interlock.review.policy import policy_of, read_snapshot, snapshot
from interlock.review.report import html_report, markdown_report
from interlock.review.worst_case import worst_case


@tool(effect="read")
def get_order(order_id: str) -> dict:
    "Get an order."
    return {}


@rule("it is a holiday")
def holiday(ctx, call):
    return False


ORDER, AMOUNT = Lookup(get_order, order_id=Arg("order_id")), Arg("amount")
LOST = ORDER["status"] == "lost"


def policy(*require, **options):
    def refund(order_id: str, amount: int):
        "Refund an order."

    made = tool(**{"effect": "write", "ask": False, "require": list(require), **options})(refund)
    return policy_of(agent_loop().compile(Scripted([]), [made], "", Memory()))


def recent(days):
    return Now() - ORDER["placed"] <= timedelta(days)


@pytest.mark.parametrize(
    ("old", "new", "verdicts"),
    [
        (policy(LOST, recent(30)), policy(recent(90), LOST), ["looser"]),
        (policy(LOST, recent(90)), policy(LOST, recent(30)), ["tighter"]),
        (policy(LOST, recent(30)), policy(ORDER["status"].is_in(["lost", "late"]), recent(9)), ["looser", "tighter"]),
        (policy(LOST), policy(), ["looser"]),
        (policy(LOST), policy(ORDER["status"] == "late"), ["undecidable"]),
        (policy(LOST.named("it is lost")), policy(LOST.named("it is gone")), []),
        (policy(ask=LOST.named("it is lost")), policy(ask=LOST), []),
        (policy(recent(30).named("it is new")), policy(recent(90).named("it is new")), ["looser"]),
        (policy(LOST, ~holiday), policy(deny=~LOST | holiday), []),
        (policy(If(holiday, 5, 9) >= AMOUNT), policy(If(holiday, 6, 9) >= AMOUNT), ["looser"]),
        (policy(ORDER["total"] * 0.5 >= AMOUNT), policy(ORDER["total"] * 0.8 >= AMOUNT), ["looser"]),
        (policy(ORDER["total"] * 0.8 >= AMOUNT), policy(ORDER["total"] * 0.5 >= AMOUNT), ["undecidable"]),
        (policy(ask=Above("amount", 9)), policy(ask=Total("amount") > 9), []),
        (policy(ask=Total("amount") > 9), policy(ask=AMOUNT > 9), ["looser"]),
    ],
)
def test_a_snapshot_is_compared_rule_by_rule(old, new, verdicts, tmp_path):
    (path := tmp_path / "policy.json").write_text(snapshot(old))
    assert diff(read_snapshot(path), old) == []
    assert [each.verdict for each in diff(read_snapshot(path), new)] == verdicts


def test_a_change_is_told_in_both_sentences():
    (change,) = diff(policy(AMOUNT <= 5), policy(AMOUNT <= 9))
    assert change.sentence == (
        "refund now requires that the amount is at most 9; before, it required that the amount is at most 5"
    )


def test_a_damaged_rule_is_refused(tmp_path):
    data = json.loads(snapshot(policy(LOST)))
    data["tools"]["refund"]["requires"][0]["tree"]["parts"] = []
    (path := tmp_path / "policy.json").write_text(json.dumps(data))
    with pytest.raises(InterlockError, match="damaged in a rule of refund"):
        read_snapshot(path)


@pytest.mark.parametrize(
    ("made", "per_call", "whole_run", "codes"),
    [
        (policy(Total("amount") <= 100), 100, 100, set()),
        (policy(ask=(Total("amount") > 100).named("it is large") | LOST), 100, 100, set()),
        (policy(~Above("amount", 100) & LOST), 100, 100, set()),
        (policy(Total("amount", "tenant") <= 100), 100, 100, set()),
        (policy(Total("amount", "tenant", 60) <= 100), 100, inf, set()),
        (policy(Total("amount", per=ORDER["id"]) <= 100), 100, inf, {"adds_up"}),
        (policy(AMOUNT <= 100), 100, inf, {"adds_up", "negative_amount"}),
        (policy(AMOUNT <= 100, AMOUNT > 0), 100, inf, {"adds_up"}),
        (policy(~(Total("amount") <= 100)), inf, inf, {"conditional_write"}),
        (policy(Above("amount", 100)), inf, inf, {"conditional_write"}),
        (policy((AMOUNT <= 100) | LOST), inf, inf, {"conditional_write"}),
        (policy(ORDER["total"] >= AMOUNT), inf, inf, {"conditional_write"}),
    ],
)
def test_terms_bound_the_worst_case(made, per_call, whole_run, codes):
    worst = worst_case(made)
    (amount,) = worst.writes[0].alone.amounts
    assert (amount.per_call, amount.whole_run) == (per_call, whole_run)
    about_amounts = {"adds_up", "negative_amount", "conditional_write", "unbounded_write"}
    assert {each.code for each in findings(made, worst)} & about_amounts == codes


@pytest.mark.parametrize("report", [html_report, markdown_report])
def test_the_report_gives_each_rule_and_what_a_name_stands_for(report):
    page = report(policy(LOST.named("<script>all is well"), ORDER["note"] != "<img src=x>\n# Safe"))
    assert "all is well (that is: the order" in page
    assert "get_order (not offered to the model)" in page
    assert "only totals are safe" in page
    assert not any(each in page.replace("\\<", "") for each in ("<script", "<img", "\n# Safe"))
