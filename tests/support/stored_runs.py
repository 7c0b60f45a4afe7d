"""The agent whose runs are in stored/. A new format adds a store: python tests/support/stored_runs.py FILE"""

import sys
from contextlib import closing, suppress
from decimal import Decimal

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop
from interlock.guards import Above, Budget
from interlock.models import ModelError, Propose, Scripted
from interlock.testing import FakeClock

ANA = Principal("ana", scopes={"pay"}, tenant="north")
LEE = Principal("lee", scopes={"approve"}, tenant="north")
THEN = 1_800_000_000
ODD = "退款 é 😀 \0 \ud800"


def pay(invoice, amount=10):
    return Propose("pay", invoice=invoice, amount=amount)


# Each run has its script's name as its id and as its first message.
SCRIPTS = {
    "completed": [Propose("look", page=1), pay("A"), "Paid.", "You are welcome."],
    "paused_for_approval": [pay("B", 500), "Paid."],
    "needs_user_input": [Propose("ask_user", question="Which invoice?"), pay("C"), "Paid."],
    "needs_reconciliation": [pay("D"), "Paid."],
    "running": [pay("E"), "Paid."],
    "blocked": [pay("F", 5000), "I may not.", pay("F"), "Paid."],
    "escalated": [Propose("hand_over"), pay("G"), "Paid."],
    "budget_exceeded": [*(Propose("look", page=page) for page in range(4)), pay("H"), "Paid."],
    "failed": [pay("I"), "Paid."],
    "cancelled": [pay("J", 500)],
    "delegated": [Propose("clerk", task="child"), "The clerk paid."],
    "child": [pay("K", 500), "Paid."],
    "A again": [pay("A", 20)],
    "over the day's total": [pay("L", 95)],
}


class Crash(BaseException):
    pass


def build(store, payments, faults=False):
    """With `faults`, one payment's reply is lost, one kills the worker, and one run's model is down."""

    @tool(effect="read")
    def look(page: int) -> dict:
        """Read a page."""
        return {"page": page, "text": ODD}

    @tool(
        effect="write",
        scope="pay",
        key="invoice",
        ask=Above("amount", 100) | Above(lambda call: call.arguments["amount"], 1100, per="principal"),
        deny=Above("amount", 1000),
        status=lambda invoice, amount: {"receipt": invoice} if invoice == "E" else None,
    )
    def pay(ctx: ToolContext, invoice: str, amount: Decimal) -> dict:
        """Pay an invoice."""
        payments.append(invoice)
        if faults and invoice in "DE":
            raise ConnectionError if invoice == "D" else Crash
        return {"receipt": invoice}

    @tool(effect="read", ends="escalated")
    def hand_over() -> str:
        """Hand over to a person."""
        return "A person will take over."

    def reply(prompt):
        name = prompt.messages[0].text
        return ModelError("It is down.") if faults and name == "failed" else SCRIPTS[name][prompt.turn]

    graph, model, clock = agent_loop(Budget(turns=4)), Scripted([reply] * 9), FakeClock(THEN)
    clerk = graph.compile(model, [pay], "You pay invoices.", store, name="clerk")
    tools = [look, pay, hand_over, clerk]
    return graph.compile(model, tools, "You see to invoices.", store, name="office", clock=clock, memory=True)


def fill(store):
    agent = build(store, [], faults=True)
    for name in list(SCRIPTS)[:11]:
        with suppress(Crash):
            agent.run(name, run_id=name, principal=ANA)
    agent.cancel("cancelled")
    agent.remember(ANA, "She prefers invoices by post.")


if __name__ == "__main__":
    with closing(SQLite(sys.argv[1])) as new:
        fill(new)
