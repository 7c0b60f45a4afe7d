"""The report and `check` do not understate what writes can move."""

import decimal
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from interlock import tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Above
from interlock.models import Propose, Scripted
from interlock.review.findings import findings
from interlock.review.policy import policy_of
from interlock.review.report import html_report, markdown_report
from interlock.review.worst_case import worst_case

SMALL = Annotated[int, Field(ge=0, le=5)]


class Line(BaseModel):
    quantity: int
    price: str


def compiled(tools, script=(), **options):
    return agent_loop().compile(Scripted(script), tools, checkpointer=Memory(), **options)


def write(name="act", ask=False, does=lambda arguments: None, **kinds):
    def act(**arguments):
        does(arguments)

    schema = type("Arguments", (BaseModel,), {"__annotations__": kinds}).model_json_schema()
    return tool(effect="write", name=name, description="Act.", parameters=schema, ask=ask)(act)


def found(*tools):
    policy = policy_of(compiled(tools))
    return {each.code: each for each in findings(policy, worst_case(policy))}


def value(call):
    return call.arguments["quantity"] * call.arguments["unit_price"]


def of_lines(call):
    return sum(line["quantity"] * Decimal(line["price"]) for line in call.arguments["lines"])


@pytest.mark.parametrize(
    ("ask", "kinds", "high"),
    [
        (False, {"amount": str, "priority": Literal[1, 2]}, "unbounded_write"),
        (False, {"montant": str, "priority": Literal[1, 2]}, "unbounded_write"),
        (False, {"details": dict[str, Any], "quantity": SMALL}, "unbounded_write"),
        (False, {"pair": tuple[str, int], "quantity": SMALL}, "unbounded_write"),
        (False, {"sku": str, "quantity": SMALL}, None),
        (Above("quantity", 5), {"quantity": int, "unit_price": float}, "unbounded_amount"),
        (Above("quantity", 5), {"quantity": int, "unitPrice": str}, "unbounded_amount"),
        (Above("quantity", 5), {"quantity": int, "preis": float}, "unbounded_amount"),
        (Above("unit_price", 5), {"quantity": int, "unit_price": float}, "unbounded_amount"),
        (Above("amount", 5), {"amount": int, "tip": float}, "unbounded_amount"),
        (Above("amount", 5), {"amount": int, "lines": list[Line]}, "unbounded_amount"),
        (Above(lambda call: call.arguments["quantity"], 5), {"quantity": int, "unit_price": float}, "unbounded_amount"),
        (Above("quantity", 5), {"quantity": int, "unit_price": SMALL}, None),
        (Above(value, 5), {"quantity": int, "unit_price": float, "order_id": int}, None),
        (Above(of_lines, 5), {"lines": list[Line]}, None),
        (Above("amount", 5), {"amount": str, "order_id": int, "days": int, "metadata": dict}, None),
        (Above("amount", 5), {"amount": int, "payment_method": str, "refund_reason": str, "currency": str}, None),
    ],
)
@pytest.mark.parametrize("in_sub_agent", [False, True])
def test_a_limit_on_one_number_does_not_vouch_for_another(ask, kinds, high, in_sub_agent):
    made = write(ask=ask, **kinds)
    results = found(compiled([made], name="clerk").as_tool() if in_sub_agent else made)
    assert [code for code, each in results.items() if each.severity == "high"] == [high] * bool(high)


@pytest.mark.parametrize("handoff", [False, True])
def test_the_report_states_what_several_writes_move_together(handoff):
    paid = []

    def paying(name, argument):
        return write(name, Above(argument, 101), lambda given: paid.append(given[argument]), **{argument: int})

    clerk = compiled([paying("credit", "cents")], [Propose("credit", cents=101), "Done."], name="clerk")
    script = [Propose("refund", amount=101), Propose("gift", amount=101), Propose("clerk", task="Credit."), "Done."]
    tools = [paying("refund", "amount"), paying("gift", "amount"), clerk.as_tool(handoff=handoff)]
    (agent := compiled(tools, script)).run("Pay")
    assert sum(paid) == 303
    with decimal.localcontext(prec=2, traps=[decimal.FloatOperation, decimal.Inexact]):
        text, page = markdown_report(policy_of(agent)), html_report(policy_of(agent))
        assert "up to 303" in found(*tools)["separate_totals"].subjects[0]
    assert "| refund | Its amount is at most 101" in text and "| gift | Its amount is at most 101" in text
    assert "303 in the whole run" in text and "303 in the whole run" in page


def test_only_an_amount_that_no_threshold_is_on_can_be_negative():
    assert "negative_amount" not in found(write(ask=Above("amount", 5), amount=int))
    assert "negative_amount" in found(write(amount=Annotated[int, Field(le=5)]))
