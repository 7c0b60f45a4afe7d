"""The agents whose runs are in stored/. A new format adds two stores: python tests/support/stored_runs.py FILE"""

import sys
from contextlib import closing, suppress
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from interlock import Edge, Principal, Retryable, ToolContext, tool
from interlock.checkpointers import SQLite
from interlock.flows import Do, End, Flow, Talk, Wait
from interlock.graphs import agent_loop
from interlock.guards import Above, Arg, Budget, Result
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


def build_flow(store, payments, faults=False):
    """A claim's flow, and a desk that has it as a sub-agent. Each claim is named by the run's first message."""

    @tool(effect="write", ask=Arg("amount") > 100, status=lambda claim, amount: "paid" if claim == "killed" else None)
    def settle(claim: str, amount: int) -> str:
        """Pay a claim."""
        if faults and claim == "outage":
            raise Retryable("The bank is down.")
        payments.append(claim)
        if faults and claim in ("unknown write", "killed"):
            raise Crash if claim == "killed" else ConnectionError
        return "paid"

    @tool(effect="read")
    def file(claim: str) -> dict:
        """File a claim."""
        return {"claim": claim}

    def reply(prompt):
        said = [each.text for each in prompt.messages if each.role == "user"]
        return "What happened?" if said[-1] in ("question", "silence") else Propose("file", claim=said[0])

    claim, week = Result(file)["claim"], timedelta(weeks=1)
    stages = [
        Talk("report", "File the claim.", tools=[file], timeout=week),
        Wait("documents", "Send the receipts.", event="received", match={"claim": claim}, timeout=week),
        Wait("assess", "We are on it.", by="approve"),
        Do("settle", settle, {"claim": claim, "amount": Result("assess")["amount"]}),
        Wait("clearing", "It is on its way.", event="cleared"),
        End("paid", "It is paid."),
        End("lapsed", "It has lapsed."),
    ]
    edges = [
        Edge("report", "file", "documents"),
        Edge("documents", "arrived", "assess"),
        Edge("assess", "arrived", "settle", Arg("amount") > 0),
        Edge("assess", "arrived", "escalated"),
        Edge("escalated", "handed_back", "assess"),
        Edge("settle", "done", "clearing"),
        Edge("settle", "failed", "escalated"),
        Edge("clearing", "arrived", "paid"),
        Edge("*", "timeout", "lapsed"),
    ]
    options = {"checkpointer": store, "clock": FakeClock(THEN)}
    claims = Flow("claims", "report", stages, edges).compile(Scripted([reply] * 3), **options)
    model = Scripted([Propose("claims", task="sub-agent"), "It is settled."])
    return claims, agent_loop().compile(model, [claims], name="desk", **options)


def fill_with_flows(store):
    claims, desk = build_flow(store, [], faults=True)
    amounts = {"approval": 500, "unknown write": 10, "killed": 10, "outage": 10, "escalated": 0}
    for name in ("question", "silence", "timer", "event", "letter", "decision", "early event", *amounts):
        claims.run(name, name, ANA)
    for name in ("decision", "early event", *amounts):
        claims.signal(name, "received", {"claim": name})
    claims.signal("early event", "cleared")
    for name, amount in amounts.items():
        with suppress(Crash):
            claims.signal(name, "assess", {"amount": amount}, by=LEE)
    hold = store.acquire("letter")
    claims.signal("letter", "received", {"claim": "letter"})
    store.release(hold)
    desk.run("A pipe burst.", "sub-agent", ANA)


if __name__ == "__main__":
    with closing(SQLite(sys.argv[1])) as new:
        fill_with_flows(new) if Path(sys.argv[1]).parent.name == "flows" else fill(new)
