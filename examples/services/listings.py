"""A site whose layout has changed, so that every page scrapes as empty."""

from typing import Any

from .loopback import Service


class Listings(Service):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[str] = []
        self.reports: list[str] = []

    def scrape(self, path: str) -> list[str]:
        return []

    def search(self, query: str) -> list[str]:
        return []

    def export(self) -> dict[str, int]:
        return {"percent_done": min(100, 10 * self.requests["export"])}

    def stock(self, sku: str) -> dict[str, int]:
        return {"in_stock": 0}

    def save_row(self, row: str) -> dict[str, Any]:
        self.rows.append(row)
        return {"saved": True}

    def save_report(self, text: str) -> dict[str, Any]:
        self.reports.append(text)
        return {"saved": True}
