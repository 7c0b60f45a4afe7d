"""The agents whose runs are in features-format-1.db. The release that wrote format 1 made it: python recipe.py FILE"""

import sys
from contextlib import closing

from interlock import Principal, tool
from interlock.checkpointers import SQLite
from interlock.graphs import agent_loop, plan_and_execute
from interlock.guards import Above
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

LEE = Principal("lee", {"approve"})
STEPS = [
    {"id": "a", "tool": "look", "arguments": {"invoice": "A"}},
    {"id": "b", "tool": "pay", "arguments": {"invoice": "deposit", "amount": 10}, "after": ["a"]},
    {"id": "c", "tool": "pay", "arguments": {"invoice": "A", "amount": "${a.total}"}, "after": ["b"]},
    {"id": "d", "tool": "pay", "arguments": {"invoice": "fee on ${c.receipt}", "amount": 1}},
]


def build(store, payments):
    """A planner, and a front desk on each of two graphs that hands the conversation to a clerk."""

    @tool(effect="read")
    def look(invoice: str) -> dict:
        """Look up an invoice."""
        return {"total": 500}

    @tool(effect="write", ask=Above("amount", 100))
    def pay(invoice: str, amount: int) -> dict:
        """Pay an invoice."""
        payments.append((invoice, amount))
        return {"receipt": invoice}

    def compiled(graph, name, script, tools):
        return graph.compile(Scripted(script), tools, "", store, name=name, clock=FakeClock(1_800_000_000))

    script = [Propose("ask_user", question="Which invoice?"), Propose("pay", invoice="B", amount=500), "Paid.", "Bye."]
    clerk = compiled(agent_loop(), "clerk", script, [pay]).as_tool("clerk", "Pays invoices.", handoff=True)
    return {
        "planner": compiled(plan_and_execute(), "planner", [Propose("plan", steps=STEPS), "Paid."], [look, pay]),
        "front": compiled(agent_loop(), "front", [Propose("clerk", task="Pay")], [clerk]),
        "planning_front": compiled(plan_and_execute(), "planning_front", [Propose("clerk", task="Pay")], [clerk]),
    }


if __name__ == "__main__":
    with closing(SQLite(sys.argv[1])) as new:
        agents = build(new, [])
        agents["planner"].run("Pay A", "plan")
        for name in ("front", "planning_front"):
            agents[name].run("Pay", f"{name} asked")
            agents[name].run("Pay", f"{name} paused")
            agents[name].reply(f"{name} paused", "B")
