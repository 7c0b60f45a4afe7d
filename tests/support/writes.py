"""A payment tool of each kind, and an agent that pays through the bank with it."""

from interlock import Principal, ToolContext, tool
from interlock.checkpointers import Memory
from interlock.core.calls.late_attempts import late_attempts
from interlock.graphs import agent_loop
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock
from support.waiting import eventually

ANA = Principal("ana")
LEE = Principal("lee", scopes={"approve"})
KINDS = ["plain", "status", "idempotent"]


def ends(stall, run):
    """Let a request that was given up on go on, and wait for its function to end."""
    job = late_attempts.get(run.unsettled[0].idempotency_key)
    stall.release()
    eventually(lambda: job.done)


def pay_tool(bank, kind="plain", **options):
    def find(ctx: ToolContext, order: str, amount: int):
        return bank.find(ctx.idempotency_key)

    def pay(ctx: ToolContext, order: str, amount: int):
        """Pay for an order."""
        return bank.pay(ctx.idempotency_key, order, amount)

    declared = {
        "plain": {},
        "lookup": {"status": find},
        "status": {"status": find, "settles_within": 30},
        "idempotent": {"idempotent": True},
        "both": {"status": find, "idempotent": True},
    }[kind]
    return tool(effect="write", **{"ask": False, **declared, **options})(pay)


def pay(order="1042", amount=10):
    return Propose("pay", order=order, amount=amount)


def build(tools, script=None, store=None, budget=None, **options):
    return agent_loop(budget).compile(
        model=Scripted([pay(), "Paid."] if script is None else script),
        tools=tools,
        instructions="Pay.",
        checkpointer=store or Memory(),
        **{"clock": FakeClock(), **options},
    )
