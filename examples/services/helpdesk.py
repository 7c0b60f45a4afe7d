"""Customer accounts, and a knowledge base."""

from typing import Any

from .loopback import Service

_ARTICLES = {
    "locked": "An account locks after five wrong passwords. Its owner may have it unlocked.",
    "invoice": "Invoices are under Settings, then Billing.",
}


class Helpdesk(Service):
    def __init__(self) -> None:
        super().__init__()
        self.locked = {"ana", "ben"}
        self.flagged = {"ben"}  # these lock again at once, although the request succeeds
        self.unlocks: list[str] = []

    def articles(self, text: str) -> list[str]:
        return [article for word, article in _ARTICLES.items() if word in text.lower()]

    def account(self, customer: str) -> dict[str, Any]:
        return {"locked": customer in self.locked}

    def unlock(self, customer: str) -> dict[str, Any]:
        self.unlocks.append(customer)
        self.locked -= {customer} - self.flagged
        return {"accepted": True}
