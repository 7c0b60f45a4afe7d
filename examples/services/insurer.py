"""An insurer's claims system. It pays every request that it is sent, so any duplicate shows in its ledger."""

from .loopback import Refusal, Service

_HOLDERS = {"HOME-77": "ida", "HOME-78": "ben"}


class Insurer(Service):
    def __init__(self) -> None:
        super().__init__()
        self.claims: dict[str, dict[str, str]] = {}  # filed once for each key
        self.reminders: dict[str, dict[str, str]] = {}  # sent once for each key
        self.ledger: list[dict[str, str]] = []
        self.receipts: dict[str, dict[str, str]] = {}  # by the key that was sent with the payment

    def policy(self, number: str) -> dict[str, str]:
        if number not in _HOLDERS:
            raise Refusal(404, f"There is no policy {number}.")
        return {"holder": _HOLDERS[number]}

    def file(self, key: str, **claim: str) -> dict[str, str]:
        return self.claims.setdefault(key, {"id": f"cl_{len(self.claims) + 1}", **claim})

    def remind(self, key: str, claim_id: str) -> dict[str, str]:
        return self.reminders.setdefault(key, {"reminded_of": claim_id})

    def pay(self, key: str, claim_id: str, amount: str) -> dict[str, str]:
        self.ledger.append({"id": f"po_{len(self.ledger) + 1}", "claim_id": claim_id, "amount": amount})
        self.receipts[key] = self.ledger[-1]
        return self.receipts[key]

    def receipt(self, key: str) -> dict[str, str] | None:
        return self.receipts.get(key)
