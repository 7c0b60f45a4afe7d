"""A payment service. It pays every refund that it is sent, so any duplicate shows in its ledger."""

from typing import Any

from .loopback import Refusal, Service

_ORDERS = {
    "1042": {"item": "phone", "total": "249.00", "customer": "ana"},
    "1043": {"item": "case", "total": "19.00", "customer": "ben"},
}


class Payments(Service):
    def __init__(self) -> None:
        super().__init__()
        self.ledger: list[dict[str, str]] = []
        self.receipts: dict[str, dict[str, str]] = {}  # by the key that was sent with the refund
        self._tickets: set[str] = set()

    def order(self, order_id: str) -> dict[str, Any]:
        if order_id not in _ORDERS:
            raise Refusal(404, f"There is no order {order_id}.")
        return _ORDERS[order_id]

    def refund(self, key: str, ticket: str, order_id: str, amount: str, reason: str) -> dict[str, str]:
        self.order(order_id)
        number = f"re_{len(self.ledger) + 1}"
        self.ledger.append({"receipt": number, "order": order_id, "amount": amount, "reason": reason})
        self.receipts[key] = {"receipt": number, "amount": amount}
        self._tickets.add(ticket)
        return self.receipts[key]

    def receipt(self, key: str) -> dict[str, str] | None:
        return self.receipts.get(key)

    def has_refund(self, ticket: str) -> bool:
        return ticket in self._tickets
