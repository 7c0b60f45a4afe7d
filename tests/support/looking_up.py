"""A refund desk whose rules look up what its customer must never see."""

import threading
from decimal import Decimal

from interlock import Principal, tool
from interlock.checkpointers import Memory
from interlock.graphs import agent_loop
from interlock.guards import Arg, Lookup, User
from interlock.models import Propose, Scripted

SECRET = "hush"
NOTE = f"{SECRET} <script>window.hacked=1</script>\x1b[2J"
ANA, LEE = Principal("ana"), Principal("lee", {"approve"})


def desk(store=None, *, paid=None, script=None, **options):
    """Its two look-ups answer only if they are made at the same time. The agent offers neither read."""
    together, paid = threading.Barrier(2, timeout=10), [] if paid is None else paid

    @tool(effect="read")
    def get_order(order_id: str) -> dict:
        """Read an order."""
        together.wait()
        return {"customer": "ana", "note": NOTE}

    @tool(effect="read")
    def is_blocked(who: str) -> bool:
        """Whether a customer is blocked."""
        together.wait()
        return False

    order = Lookup(get_order, order_id=Arg("order_id"))
    rules = [order["customer"] == User()["id"], ~Lookup(is_blocked, who=User()["id"]), order["note"] != "fraud"]

    @tool(effect="write", require=rules, idempotent=True)
    def refund(order_id: str, amount: Decimal) -> str:
        """Refund an order."""
        paid.append(amount)
        return "refunded"

    model = Scripted(script or [Propose("refund", order_id="1", amount=5), "Done."])
    return agent_loop().compile(model, [refund], "", store or Memory(), name="desk", **options)
