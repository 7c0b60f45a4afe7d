"""An index of papers, all invented."""

from typing import Any

from .loopback import Refusal, Service

_PAPERS: dict[str, dict[str, Any]] = {
    "p1": {"title": "Retries in practice", "citations": 212, "abstract": "Most retries follow a timeout."},
    "p2": {"title": "Safe retries with keys", "citations": 941, "abstract": "A key per request stops duplicates."},
    "p3": {"title": "Ranking by citations", "citations": 1380, "abstract": "Counts favour old work."},
}


class Library(Service):
    def __init__(self) -> None:
        super().__init__()
        self.fetched: list[str] = []

    def search(self, words: str) -> list[dict[str, Any]]:
        return [
            {"id": paper_id, "title": paper["title"], "citations": paper["citations"]}
            for paper_id, paper in _PAPERS.items()
            if set(words.lower().split()) & set(paper["title"].lower().split())
        ]

    def paper(self, paper_id: str) -> dict[str, Any]:
        if paper_id not in _PAPERS:
            raise Refusal(404, f"There is no paper {paper_id}.")
        self.fetched.append(paper_id)
        return _PAPERS[paper_id]
