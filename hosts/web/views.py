"""Which part of a list someone is looking at. All of it is in the address, so it can be bookmarked and shared."""

import math
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from ...core.errors import DefinitionError
from ...core.storage import Order

Cursor = tuple[float, str]
ORDERS: dict[Order, str] = {"latest": "Newest first", "oldest": "Oldest first", "due": "Due soonest"}
_PAGES_BACK = 20


@dataclass(frozen=True)
class View:
    """A search, its filters and a page. A filter that is empty lets everything through."""

    q: str = ""
    kind: str = ""
    tool: str = ""
    agent: str = ""
    status: str = ""
    order: Order = "latest"
    trail: tuple[Cursor, ...] = ()  # where this page starts, after where those before it did

    @classmethod
    def of(cls, query: QueryParams) -> Self:
        texts = {name: query.get(name, "").strip() for name in ("q", "kind", "tool", "agent", "status")}
        order = next((each for each in ORDERS if each == (query.get("order") or "latest")), None)
        if order is None:
            raise DefinitionError(f"order= takes one of: {', '.join(ORDERS)}.")
        trail = tuple(read_cursor(each) for each in query.getlist("before") if each)
        return cls(**texts, order=order, trail=trail[-_PAGES_BACK:])

    @property
    def before(self) -> Cursor | None:
        return self.trail[-1] if self.trail else None

    @property
    def is_narrowed(self) -> bool:
        return bool(self.q or self.kind or self.tool or self.agent or self.status)

    @property
    def query(self) -> str:
        """The view as the query of an address."""
        given = [(name, value) for name, value in vars(self).items() if value and name not in ("order", "trail")]
        given += [("order", self.order)] if self.order != "latest" else []
        return urlencode([*given, *(("before", cursor_text(each)) for each in self.trail)])

    def onward(self, cursor: Cursor) -> Self:
        return replace(self, trail=(*self.trail, cursor)[-_PAGES_BACK:])

    def back(self) -> Self:
        return replace(self, trail=self.trail[:-1])

    def first(self) -> Self:
        return replace(self, trail=())


def cursor_text(cursor: Cursor) -> str:
    return f"{cursor[0]!r} {cursor[1]}"


def read_cursor(text: str) -> Cursor:
    time, _, run_id = text.partition(" ")
    try:
        if run_id.isprintable() and math.isfinite(float(time)):
            return float(time), run_id
    except ValueError:
        pass
    raise DefinitionError("before= takes the value of next from the page before.")
