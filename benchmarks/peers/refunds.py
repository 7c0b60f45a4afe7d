"""The realistic work: search, read an order, refund it, and again. A refund is under five rules and a total."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import wraps

from pydantic import BaseModel

from .job import Job

CUSTOMER, STATUSES, WINDOW, LIMIT = "ana", ["delivered", "lost"], timedelta(days=30), Decimal(100_000)
_PLACED = (datetime.now(UTC) - timedelta(days=3)).isoformat(timespec="seconds")


class Period(BaseModel):
    after: str
    before: str


class Filter(BaseModel):
    customer: str
    statuses: list[str]
    placed: Period


class Item(BaseModel):
    sku: str
    quantity: int


def _order(number):
    items = [{"sku": f"S{number}-{n}", "name": f"Lamp {n}", "quantity": 1 + n, "price": "19.50"} for n in range(4)]
    address = {"name": "Ana Silva", "street": f"{number} Mill Lane", "city": "Leeds", "postcode": "LS1 4DY"}
    known = {"id": f"A{number}", "customer": CUSTOMER, "status": "delivered", "placed": _PLACED, "total": "195.00"}
    return known | {"items": items, "shipping": {"address": address, "carrier": "post", "parcels": [f"P{number}"]}}


def _marked(step, result):
    return {"step": f"STEP#{step} ", **result, "end": f"END#{step} "}


class Refunds(Job):
    """interlock declares its rules. The peers have no rules, so `refund` makes the same checks for them, in memory."""

    def tools(self, checked_by_framework=False):
        def search_orders(where: Filter, page: int) -> dict:
            """Find orders."""
            self._asked.append(3 * page)
            found = [{"id": f"A{page + n}", "status": where.statuses[0], "total": "195.00"} for n in range(5)]
            return _marked(3 * page, {"orders": found, "more": True})

        def look_up(order_id: str) -> dict:
            """Read an order for a rule."""
            return _order(int(order_id[1:]))

        def get_order(order_id: str) -> dict:
            """Read an order."""
            self._asked.append(step := 3 * int(order_id[1:]) + 1)
            self._read.add(order_id)
            return _marked(step, look_up(order_id))

        def refund(order_id: str, amount: Decimal, items: list[Item], reason: str) -> dict:
            """Refund some items of an order."""
            if not checked_by_framework:
                self._check(look_up(order_id), amount)
            self._asked.append(step := 3 * int(order_id[1:]) + 2)
            receipt = {"id": f"R{step}", "amount": str(amount), "items": [each.sku for each in items]}
            return _marked(step, {"receipt": receipt})

        functions = [search_orders, get_order, refund, *([look_up] if checked_by_framework else [])]
        return [*map(_awaitable, functions)] if self.async_tool else functions

    def _check(self, order, amount):
        assert order["id"] in self._read
        assert order["customer"] == CUSTOMER
        assert order["status"] in STATUSES
        assert datetime.now(UTC) - datetime.fromisoformat(order["placed"]) <= WINDOW
        assert amount <= Decimal(order["total"])
        assert self._total + amount <= LIMIT
        self._total += amount

    def perform(self, runs=1):
        assert runs == 1, "the peers' checks are of one run at a time"
        self._read, self._total = set(), Decimal(0)
        super().perform()

    def next_call(self, result):
        text = result["step"] if isinstance(result, dict) else result
        start = text.find("STEP#") + 5
        step = int(text[start : text.index(" ", start)]) + 1 if start > 4 else 0
        number, kind = divmod(step, 3)
        if step >= self.turns:
            return None
        if kind == 0:
            placed = {"after": "2020-01-01", "before": "2040-01-01"}
            where = {"customer": CUSTOMER, "statuses": STATUSES, "placed": placed}
            return step, "search_orders", {"where": where, "page": number}
        if kind == 1:
            return step, "get_order", {"order_id": f"A{number}"}
        items = [{"sku": f"S{number}-{n}", "quantity": 1} for n in range(2)]
        return (
            step,
            "refund",
            {"order_id": f"A{number}", "amount": "39.00", "items": items, "reason": "It was cracked."},
        )

    def answer(self, results):
        return f"I read {sum(f'END#{step} ' in str(result) for step, result in enumerate(results))} pages."

    @property
    def payload(self):
        return self._runs * self.turns * 100  # no result is shorter


def _awaitable(function):
    @wraps(function)
    async def call(*args, **arguments):
        return function(*args, **arguments)

    return call
