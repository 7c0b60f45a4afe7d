"""A documentation site with one broken link."""

from typing import Any

from .loopback import Refusal, Service


class Website(Service):
    def __init__(self) -> None:
        super().__init__()
        self.pages: dict[str, dict[str, Any]] = {
            "/start": {"title": "Getting started", "links": ["/install", "/setup", "/faq"]},
            "/install": {"title": "Installing", "links": []},
            "/guides/setup": {"title": "Setup", "links": []},
            "/faq": {"title": "Questions", "links": []},
        }
        self.edits: list[dict[str, str]] = []

    def page(self, path: str) -> dict[str, Any]:
        if path not in self.pages:
            raise Refusal(404, f"There is no page {path}.")
        return self.pages[path]

    def search(self, words: str) -> list[dict[str, str]]:
        return [{"path": path} for path, page in self.pages.items() if words.lower() in page["title"].lower()]

    def replace_link(self, path: str, old: str, new: str) -> dict[str, Any]:
        page = self.page(path)
        if old in page["links"]:
            page["links"] = [new if link == old else link for link in page["links"]]
            self.edits.append({"page": path, "old": old, "new": new})
        return page
