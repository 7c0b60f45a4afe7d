"""A subscription service. It pays back every request that it is sent, so any duplicate shows in its ledger."""

from typing import Any

from .loopback import Refusal, Service

CODES = {"ana": "4711", "ben": "0815"}  # what each user was sent
_UNUSED = {"ana": "12.50", "ben": "240.00"}  # what is left of what each has paid


class Billing(Service):
    def __init__(self) -> None:
        super().__init__()
        self.plans = dict.fromkeys(CODES, "active")
        self.changes: dict[str, dict[str, str]] = {}  # to plans, made once for each key
        self.ledger: list[dict[str, str]] = []
        self.receipts: dict[str, dict[str, str]] = {}  # by the key that was sent with the payment

    def check_code(self, user: str, code: str) -> dict[str, str] | None:
        return {"customer_id": user} if CODES.get(user) == code else None

    def give_month(self, key: str, customer_id: str) -> dict[str, str]:
        return self._change(key, customer_id, "active", "active", gift="one month")

    def cancel(self, key: str, customer_id: str) -> dict[str, str]:
        return self._change(key, customer_id, "active", "cancelled", unused=_UNUSED.get(customer_id))

    def reinstate(self, key: str, customer_id: str) -> dict[str, str]:
        return self._change(key, customer_id, "cancelled", "active")

    def pay(self, key: str, customer_id: str, amount: str) -> dict[str, str]:
        self.ledger.append({"id": f"po_{len(self.ledger) + 1}", "customer_id": customer_id, "amount": amount})
        self.receipts[key] = self.ledger[-1]
        return self.receipts[key]

    def receipt(self, key: str) -> dict[str, str] | None:
        return self.receipts.get(key)

    def _change(self, key: str, customer_id: str, before: str, after: str, **more: Any) -> dict[str, str]:
        if key not in self.changes:
            if self.plans.get(customer_id) != before:
                raise Refusal(409, f"The plan is not {before}.")
            self.plans[customer_id], self.changes[key] = after, {"plan": after, **more}
        return self.changes[key]
