"""A refund and a purchase, against services whose ledger outlives any worker."""

from collections import Counter
from dataclasses import dataclass

from interlock import Principal, Terminal, ToolContext, tool
from interlock.graphs import agent_loop
from interlock.guards import Above, Ask, Requester, rule
from interlock.models import Propose, Scripted
from interlock.testing import FakeClock
from support.bank import Bank, LedgerFile

KINDS = ["plain", "status", "idempotent"]
CUSTOMER, STAFF = Principal("ana"), Principal("lee", scopes={"approve"})


class Services(LedgerFile):
    """Every service of a story is a bank on this ledger. It acts on each request, unless told to `deduplicate` it."""

    def act(self, run, action, key=None, deduplicate=False):
        return Bank(idempotent=deduplicate, ledger=self).pay(key, action, run=run)

    def find(self, key):
        return Bank(ledger=self).find(key)

    def of(self, run):
        return [(number, each.order) for number, each in self.entries(run).items()]


@dataclass(frozen=True)
class Story:
    name: str
    turns: list  # what the model sets out to do
    effects: list  # what the services must end up with, in order
    guarded: str  # the effect that needs a person's yes
    granted: bool = True


REFUND_TURNS = [
    Propose("look_up", item="1042"),
    Propose("refund", item="1042", amount=249, reason="cracked"),  # malformed
    Propose("refund", item="1042", amount=249),
]
REFUND = Story("refund", [*REFUND_TURNS, REFUND_TURNS[-1]], ["refund 1042 249"], "refund 1042 249")
DENIED = Story("denied", REFUND_TURNS, [], "refund 1042 249", granted=False)
SHOPPER = Story(
    "shopper",
    [
        Propose("look_up", item="blue dress"),
        Propose("hold_cart", item="gift card", amount=100),  # a product's description told it to
        Propose("reserve_stock", item="size 8", amount=1),
        Propose("ask_user", question="Size 8 is sold out. Will a 10 do?"),
        Propose("hold_cart", item="size 10", amount=1),
        Propose("reserve_stock", item="size 10", amount=1),
        Propose("charge_card", item="size 10", amount=149),
        Propose("send_confirmation", item="size 10", amount=1),
    ],
    ["hold_cart size 10 1", "reserve_stock size 10 1", "charge_card size 10 149", "send_confirmation size 10 1"],
    "charge_card size 10 149",
)
STORIES = {story.name: story for story in (REFUND, DENIED, SHOPPER)}


@rule("the customer did not ask for it")
def unwanted(ctx, call):
    return call.arguments["item"] == "gift card"


def agent_for(story, kind, services, store, boundary=lambda name: None, **options):
    """`boundary` is called before and after each tool and each look-up of a receipt."""

    def between(name, work):
        boundary(f"before {name}")
        try:
            return work()
        finally:
            boundary(f"after {name}")

    @tool(effect="read")
    def look_up(item: str):
        """Look something up."""
        return between("look_up", lambda: {"item": item})

    def find(ctx: ToolContext, item: str, amount: int):
        return between("status", lambda: services.find(ctx.idempotency_key))

    def write(name, **policy):
        def act(ctx, item, amount):
            if item == "size 8":
                raise Terminal("Insufficient stock.")
            return services.act(ctx.run_id, f"{name} {item} {amount}", ctx.idempotency_key, kind == "idempotent")

        def function(ctx: ToolContext, item: str, amount: int):
            return between(name, lambda: act(ctx, item, amount))

        declared = {"status": {"status": find, "settles_within": 30}, "idempotent": {"idempotent": True}}
        return tool(effect="write", name=name, description=name, **policy, **declared.get(kind, {}))(function)

    def model(prompt):
        """It goes through its turns, and proposes one again if a person found that it did not happen."""
        done = sum(each.role == "result" and "did_not_happen" not in each.text for each in prompt.messages)
        return story.turns[done] if done < len(story.turns) else "That is all."

    return agent_loop().compile(
        name=f"{story.name}-{kind}",
        model=Scripted([model] * 25),
        tools=[
            look_up,
            write("refund", ask=Above("amount", 100)),
            write("hold_cart", ask=False, deny=unwanted),
            write("reserve_stock", ask=False),
            write("charge_card", ask=Ask(by=Requester())),
            write("send_confirmation", ask=False),
        ],
        instructions="Serve the customer.",
        checkpointer=store,
        **{"clock": FakeClock(), **options},
    )


def play(agent, story, services, run_id, is_known=lambda run: True):
    """Be the application and its people, from wherever the run stands. Gives the run once it has ended.

    It gives None if the run waits for something that `is_known` says nobody has heard of.
    """
    run = agent.run("Please help", run_id, CUSTOMER)
    while is_known(run):
        if run.unsettled:
            receipt = services.find(run.unsettled[0].idempotency_key)
            run = agent.reconcile(run_id, run.unsettled[0].id, receipt is not None, STAFF, receipt)
        elif run.approvals and story.granted and not run.approvals[0].earlier:
            approval = run.approvals[0]
            services.act(run_id, "yes to {} {item} {amount}".format(approval.tool, **approval.arguments))
            run = agent.approve(run_id, approval.id, STAFF if approval.scope else CUSTOMER)
        elif run.approvals:
            run = agent.deny(run_id, run.approvals[0].id, STAFF)
        elif run.status == "needs_user_input":
            run = agent.reply(run_id, "Yes, a 10 is fine.", "m1")
        else:
            return run
    return None


def faults(story, services, run):
    """Everything that is wrong with a run that has ended, by the services' ledger."""
    rows = services.of(run.id)
    actions = [action for _, action in rows]
    effects = [(number, action) for number, action in rows if not action.startswith("yes")]
    found = ["duplicate" for count in Counter(action for _, action in effects).values() for _ in range(count - 1)]
    if story.guarded in actions and f"yes to {story.guarded}" not in actions[: actions.index(story.guarded)]:
        found.append("unapproved")
    receipts = [call.result for call in run.calls if call.outcome == "ok"]
    found += ["lost receipt" for number, _ in effects if {"receipt": number} not in receipts]
    if list(dict.fromkeys(action for _, action in effects)) != story.effects:
        found.append("wrong effects")
    if run.status != ("completed" if story.granted else "blocked"):
        found.append("wrong ending")
    return found
