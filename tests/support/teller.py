"""Agents that pay from the bank and look at its accounts."""

from decimal import Decimal

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Budget
from interlock.models import Propose, Scripted
from support.bank import Bank

ANA = Principal("ana", scopes={"pay"})
LEE = Principal("lee", scopes={"approve"})
KIM = Principal("kim", scopes={"approve"})
ROOMY = Budget(turns=5000, calls=None, tokens=None, seconds=None)


def pay(to="ada", amount=100):
    return Propose("pay", to=to, amount=amount)


def look(account="ada"):
    return Propose("look", account=account)


class Recording(Scripted):
    """Keeps every request that it is sent."""

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.prompts = []

    def complete(self, prompt):
        self.prompts.append(prompt)
        return super().complete(prompt)

    async def acomplete(self, prompt):
        self.prompts.append(prompt)
        return await super().acomplete(prompt)

    def heard(self, role):
        return [message.text for message in self.prompts[-1].messages if message.role == role]


class Teller(Bank):
    def __init__(self, store=None):
        super().__init__()
        self.looks = []
        self.store = store or Memory()

    def tools(self, **policy):
        @tool(effect="read")
        def look(account: str) -> dict:
            """Look at an account."""
            self.looks.append(account)
            return {"account": account, "balance": 1000 - len(self.looks)}

        @tool(effect="write", **{"scope": "pay", **policy})
        def pay(ctx: ToolContext, to: str, amount: Decimal) -> dict:
            """Pay someone."""
            return {"receipt": f"R{self.pay(ctx.idempotency_key, to, amount)['receipt']}"}

        return [look, pay]

    def agent(self, script, graph=None, policy=None, more=(), **options):
        """A new agent on the same store, as another process would make."""
        self.model = script if hasattr(script, "complete") else Recording(script)
        tools = [*self.tools(**(policy or {})), *more]
        return (graph or agent_loop()).compile(self.model, tools, "You pay invoices.", self.store, **options)


def grant(agent, run, by=LEE):
    return agent.approve(run.id, run.approvals[0].id, by=by)


def outcomes(run):
    return [call.outcome for call in run.calls]


def assert_paired(messages):
    """Every call is followed directly by its result, and no result stands alone."""
    owed = []
    for message in messages:
        if message.role == "result":
            assert message.call_id == owed.pop(0)
        else:
            assert not owed
            owed = [call.id for call in message.calls]
    assert not owed
