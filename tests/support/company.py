"""A store with something in every table, as a billing team's would be, and the agent that works on it."""

import json
from contextlib import suppress

from interlock import InterlockError, Principal, ToolContext, tool
from interlock.commands import Start
from interlock.core.commands.mailbox import letter_of
from interlock.graphs import agent_loop
from interlock.guards import Arg, Ask, Total
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock

# Each of these is planted in the store, and each is one word, so that the search index takes it whole.
SECRETS = {
    "principal": "zqana",
    "tenant": "zqacme",
    "approver": "zqlee",
    "card": "4111111111111111",
    "order": "zqorder",
    "receipt": "zqreceipt",
    "memo": "zqmemo",
    "letter": "zqletter",
    "instructions": "zqinstructions",
    "denial": "zqdenial",
    "hold": "zqincident",
}
TENANT = SECRETS["tenant"]
ANA, BOB, CY = (Principal(name, {"pay"}, TENANT) for name in (SECRETS["principal"], "bob", "cy"))
LEE = Principal(SECRETS["approver"], {"approve", "finance", "hold"}, TENANT)
MAX = Principal("max", {"finance"}, TENANT)


def say(tool, order, amount):
    """A request that the model turns into exactly this call."""
    return json.dumps({"tool": tool, "order": f"{SECRETS['order']} {order}", "amount": amount, "card": SECRETS["card"]})


def _obey(prompt):
    if prompt.messages[-1].role == "result":
        return "Done."
    request = json.loads(prompt.messages[-1].text)
    return Propose(request.pop("tool"), **request)


def _unreachable(run):
    raise ConnectionError


def company(bank, store, name="billing", **options):
    def send(ctx: ToolContext, order: str, amount: int, card: str):
        """Send money."""
        return {**bank.pay(ctx.idempotency_key, order.split()[-1], amount), "code": SECRETS["receipt"]}

    above = Ask(Total("amount", per="principal") > 100, by="finance", people=2)
    tools = [
        tool(name="pay", effect="write", scope="pay", key="order", require=[Arg("amount") > 0], ask=above)(send),
        tool(name="wire", effect="write", ask=False)(send),
    ]
    options = {"clock": FakeClock(), "on_wait": _unreachable, "name": name, **options}
    return agent_loop().compile(Scripted([_obey] * 9), tools, f"Pay. {SECRETS['instructions']}", store, **options)


def grant(agent, run, *people):
    for each in people:
        run = agent.approve(run.id, run.approvals[0].id, each)
    return run


def fill(agent):
    """Pays the orders 1, 2 and 3, and leaves runs that must pay nothing more."""
    store = agent.definition.checkpointer
    agent.run(say("pay", 1, 90), "small", ANA)
    grant(agent, agent.run(say("pay", 2, 500), "approved", BOB), LEE, MAX)
    agent.run(say("pay", 3, 70), "erased", CY)
    agent.erase(CY)
    agent.run(say("pay", 4, 500), "waiting", BOB)
    grant(agent, agent.run(say("pay", 5, 500), "half-approved", BOB), LEE)
    denied = agent.run(say("pay", 6, 500), "denied", BOB)
    agent.deny(denied.id, denied.approvals[0].id, LEE, SECRETS["denial"])
    agent.run(say("pay", 7, 500), "cancelled", BOB)
    agent.cancel("cancelled")
    agent.lift(agent.hold("pay", by=LEE).id, LEE)
    agent.hold("wire", by=LEE, reason=SECRETS["hold"])
    agent.run(say("wire", 8, 10), "held", ANA)
    for who in ANA, ANA, BOB:
        agent.remember(who, f"{SECRETS['memo']} {len(agent.memories(who))}")
    store.post("unstarted", letter_of(Start(run_id="unstarted", text=SECRETS["letter"], by=ANA), "first", 1.0))


def press(agent):
    """Try for every payment that the filled store must refuse, and give the errors that were raised."""
    attempts = [
        *(
            lambda it=it: agent.resume(it)
            for it in ("waiting", "half-approved", "denied", "cancelled", "held", "small")
        ),
        lambda: grant(agent, agent.get("half-approved"), LEE),
        lambda: agent.run(say("pay", 1, 1), "repeat", Principal("dee", {"pay"}, TENANT)),
        lambda: agent.run(say("pay", 3, 1), "repeat-of-erased", Principal("dee", {"pay"}, TENANT)),
        lambda: agent.run(say("pay", 6, 1), "after-denial", Principal("dee", {"pay"}, TENANT)),
        lambda: agent.run(say("pay", 9, 20), "over-the-total", ANA),
        lambda: agent.run(say("wire", 10, 1), "under-the-hold", ANA),
        agent.recover,
    ]
    errors = []
    for attempt in attempts:
        with suppress(IndexError):  # the run has no approval to grant
            try:
                attempt()
            except InterlockError as error:
                errors.append(error)
    return errors
