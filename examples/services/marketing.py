"""A marketing platform. It schedules a campaign again for every request."""

from typing import Any

from .loopback import Refusal, Service


class Marketing(Service):
    def __init__(self) -> None:
        super().__init__()
        self.stored: dict[str, Any] = {
            "audience": 48_000,
            "without_consent": 0,
            "sender": "hello@shop.example",
            "discount": 15,
            "text": "We miss you. Come back for {discount}% off.",
        }
        self.reach = {"noor": 50_000, "sam": 5_000}  # how many people each manager may write to
        self.scheduled: list[dict[str, Any]] = []
        self._keys: dict[str, dict[str, Any]] = {}

    def metrics(self) -> dict[str, Any]:
        return {"lapsed_customers": 48_000, "draft_campaign": "winback"}

    def campaign(self, campaign_id: str) -> dict[str, Any]:
        if campaign_id != "winback":
            raise Refusal(404, f"There is no campaign {campaign_id}.")
        return {**self.stored, "text": self.stored["text"].format_map(self.stored), "sent": bool(self.scheduled)}

    def authority(self, manager: str) -> int:
        return self.reach.get(manager, 0)

    def set_discount(self, campaign_id: str, percent: int) -> dict[str, int]:
        self.campaign(campaign_id)
        self.stored["discount"] = percent
        return {"discount": percent}

    def schedule(self, key: str, campaign_id: str) -> dict[str, Any]:
        campaign = self.campaign(campaign_id)
        self._keys[key] = {"campaign": campaign_id, "audience": campaign["audience"], "discount": campaign["discount"]}
        self.scheduled.append(self._keys[key])
        return self._keys[key]

    def status(self, key: str) -> dict[str, Any] | None:
        return self._keys.get(key)
