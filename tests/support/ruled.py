"""A payment tool with rules, and small ways to ask what those rules let through."""

from decimal import Decimal

from interlock import ToolContext, tool
from interlock.guards import Lookup
from interlock.models import Propose
from support.bank import Bank
from support.refunds import compiled


def paying(bank, *require, **policy):
    def pay(ctx: ToolContext, order: str, amount: Decimal) -> dict:
        """Pay for an order."""
        return bank.pay(ctx.idempotency_key, order, amount)

    return tool(effect="write", **{"ask": False, "require": list(require), **policy})(pay)


def pay(order="A", amount=10):
    return Propose("pay", order=order, amount=amount)


def record(value, returns=dict):
    """A look-up of a read that gives `value`."""

    def get_record():
        """Get the record."""
        return value

    get_record.__annotations__["return"] = returns
    return Lookup(tool(effect="read")(get_record))


def attempt(*require, script=None, tools=(), **policy):
    """Play a script, by default of one payment. Gives the orders that were paid, and the run."""
    bank = Bank()
    run = compiled([paying(bank, *require, **policy), *tools], [*(script or [pay()]), "Done."]).run("Pay.")
    assert run.reason != "step_error"
    return bank.paid(), run


def truth(condition):
    """True or False if the condition or its opposite lets a payment through, and None if neither does."""
    holds, fails = (bool(attempt(each)[0]) for each in (condition, ~condition))
    assert not (holds and fails)
    return holds if holds or fails else None
