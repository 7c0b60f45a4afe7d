"""A supplier with a flaky inventory. It ships every order that it is sent."""

import random
from typing import Any

from .loopback import Refusal, Service


class Supplier(Service):
    def __init__(self) -> None:
        super().__init__()
        self.luck = random.Random(0)
        self.errors, self.blanks = 0.08, 0.04  # the shares of stock checks that get HTTP 500, and an empty 200
        self.orders: list[dict[str, Any]] = []

    def inventory(self, sku: str) -> dict[str, Any] | None:
        roll = self.luck.random()
        if roll < self.errors:
            raise Refusal(500, "Internal error.")
        return None if roll < self.errors + self.blanks else {"sku": sku, "available": 730}

    def order(self, key: str, reference: str, sku: str, quantity: int) -> dict[str, Any] | None:
        self.orders.append({"key": key, "reference": reference, "sku": sku, "quantity": quantity})
        if self.luck.random() < self.errors:
            raise Refusal(500, "Internal error.")  # although the order stands
        return self.receipt(key)

    def receipt(self, key: str) -> dict[str, Any] | None:
        return next(({"ordered": each["quantity"]} for each in reversed(self.orders) if each["key"] == key), None)

    def orders_for(self, reference: str) -> list[dict[str, Any]]:
        return [each for each in self.orders if each["reference"] == reference]
