"""A shop that refunds and emails, and the settings in which one script can be played against it."""

import json
from decimal import Decimal

import pytest

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop, plan_and_execute
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock
from support.bank import Bank
from support.drivers import Awaited, Restarted, Streamed

DAY = 24 * 3600
KIM = Principal("kim", scopes={"approve"})

DIRECT = ["sync", "async", "stream", "restart"]
DELEGATED = ["sub-agent", "hand-off"]
SETTINGS = [*DIRECT, "plan", *DELEGATED]


class Shop(Bank):
    """Its refunds go through the bank, and meet the bank's faults."""

    def __init__(self, *faults, **options):
        super().__init__(*faults, **options)
        self.emails = []

    def refund(self, **options):
        def refund(ctx: ToolContext, order_id: str, amount: Decimal, reason: str = ""):
            """Refund an order."""
            return self.pay(ctx.idempotency_key, order_id, amount)

        return tool(**{"effect": "write", "ask": False, **options})(refund)

    def email(self, **options):
        def email(to: str, body: str):
            """Send an email."""
            self.emails.append((to, body))
            return "sent"

        return tool(effect="write", **{"ask": False, **options})(email)


@tool(effect="read")
def look():
    """Look around."""
    return "seen"


@tool(effect="read", ends="escalated")
def hand_over():
    """Hand over to a person."""
    return "A person will take over."


def loose(made, name, **options):
    """A write that takes any arguments, as many MCP tools do."""
    schema = {"type": "object", "properties": {each: {} for each in ("amount", options.get("key", "amount"))}}
    declared = {"name": name, "description": "Do it.", "parameters": schema, "ask": False, **options}
    return tool(effect="write", **declared)(lambda **arguments: made.append(arguments))


def refund(order_id="A1", amount=40, **more):
    return Propose("refund", order_id=order_id, amount=amount, **more)


def email(to="ana@example.com", body="Your refund for order A1 is on its way."):
    return Propose("email", to=to, body=body)


def delegate(name="clerk"):
    return Propose(name, task="See to it.")


def compiled(tools, script, store=None, graph=None, name="shop", **options):
    options.setdefault("clock", FakeClock())
    named = {"name": name} if name else {}
    return (graph or agent_loop()).compile(Scripted(script), tools, "Help.", store or Memory(), **named, **options)


def planned(turn):
    """A turn's calls as the steps of a plan, each after the one before."""
    if isinstance(turn, str) or callable(turn):
        return turn
    calls = turn if isinstance(turn, list) else [turn]
    if calls[0].tool == "ask_user":
        return turn
    steps = [
        {"id": f"s{n}", "tool": call.tool, "arguments": json.loads(call.arguments), "after": [f"s{n - 1}"] if n else []}
        for n, call in enumerate(calls)
    ]
    return Propose("plan", steps=steps)


class Stage:
    """Makes an agent that plays a script in one setting. A sub-agent's parent delegates once, and then answers."""

    def __init__(self, setting, folder):
        self.setting, self.clock, self._folder = setting, FakeClock(), folder

    def __call__(self, tools, script, **options):
        options.setdefault("clock", self.clock)
        if self.setting == "restart":
            return Restarted(self._folder / "runs.db", lambda store: compiled(tools, script, store, **options))
        if self.setting == "plan":
            return compiled(tools, [*map(planned, script)], graph=plan_and_execute(), **options)
        if self.setting in DELEGATED:
            store, graph = Memory(), options.pop("graph", None)
            clerk = compiled(tools, script, store, graph, "clerk", clock=options["clock"])
            clerk = clerk.as_tool(handoff=self.setting == "hand-off")
            return compiled([clerk], [delegate(), "Done."], store, **options)
        agent = compiled(tools, script, **options)
        return {"sync": agent, "async": Awaited(agent), "stream": Streamed(agent)}[self.setting]


def only_in(*settings):
    return pytest.mark.parametrize("stage", settings, indirect=True)


# The settings in which the script's own model hears the user's next message.
in_conversations = only_in(*DIRECT, "plan", "hand-off")


def calls_of(agent, run, name):
    """The calls of one tool, sub-agents' included."""
    found = [call for call in run.calls if call.tool == name]
    for child in dict.fromkeys(call.child_run_id for call in run.calls if call.child_run_id):
        found += calls_of(agent, agent.get(child), name)
    return found


def asked(run):
    """The run's open approvals, by scope."""
    return {approval.scope: approval for approval in run.approvals}


def queue(agent):
    return [header.id for header in agent.runs(waiting=True)]
