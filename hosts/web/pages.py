"""The inbox as HTML. Whatever a template prints is escaped, with its invisible characters spelled out."""

import json
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from ...core.agent import Agent
from ...core.budget import amount
from ...core.data.plain import shorten
from ...core.data.visible import visible
from ...core.errors import InterlockError
from ...core.graph.statuses import PAUSES, STATUSES
from ...core.principal import HOLD, STAFF, Principal
from ...core.runs.run import Run
from ...review.diagram import edges_taken, inline_svg
from ...review.passes import path_taken
from ..forms import fields_of
from . import holds as holding
from . import listing
from .desk import Desk, Desks, account, left_to_others
from .posts import signal_names
from .rows import held_tool
from .views import ORDERS, View, cursor_text
from .wording import in_a_line, label, plainly

LATEST_PASSES = 40
LATEST_STAGES = 30
LATEST_HOLDS = 50
_SPELLED = re.compile(r"⟨U\+[0-9A-F]{4,6}⟩")
_KINDS = ("approval", "unknown_write", "escalation", "budget", "stalled", "question", "hold")


def queue(desks: Desks, who: Principal, view: View) -> str:
    page, is_staff = listing.queue(desks, who, view), STAFF in who.scopes
    total = listing.total(desks, who, view, page)
    kinds, tools = [*total.kinds, view.kind], [*(row.tool for row in page.items), view.tool]
    if is_staff:  # others are not told of tools and decisions that they have not met
        kinds = [*_KINDS, *(name for it in desks.agents for name in signal_names(it, decisions=True)), *kinds]
        for agent in desks.agents:
            tools += [name for name, it in agent.definition.nameable.items() if it.effect == "write" or it.asks]
    return _render(
        "queue",
        **_frame(desks, who, view),
        listed=page,
        total=total,
        staff=is_staff,
        kinds=list(dict.fromkeys(filter(None, [*kinds, *(row.kind for row in page.items)]))),
        tools=sorted(set(filter(None, tools))),
        orders=ORDERS,
        can_search=all(hasattr(each.definition.checkpointer, "count") for each in desks.agents),
    )


def runs(desks: Desks, who: Principal, view: View) -> str:
    page, now = listing.runs(desks, who, view), desks.agents[0].definition.clock.now()
    return _render("runs", **_frame(desks, who, view), listed=page, statuses=("running", *STATUSES), now=now)


def run(desks: Desks, who: Principal, desk: Desk, found: Run, view: View, whole: bool) -> str:
    shown, stop, page = account(who, found), found.state.stop, listing.queue(desks, who, view)
    resumable, own = not stop or stop.resumable, not found.state.started.parent
    # A run that is with this person to deal with offers just the commands on its card.
    own = own and not any("close" in each["commands"] for each in shown["waiting"])
    edited = [call for each in shown.get("passes", ()) for call in each.calls if call.edited_by]
    name = desk.agent.name
    place = next((cursor_text(at) for at, row in page.placed if (row.agent, row.run_id) == (name, found.id)), "")
    return _render(
        "run",
        **_frame(desks, who, view),
        listed=page,
        run=shown,
        run_agent=name,
        next_url=f"next?{urlencode({'id': found.id, 'agent': name, 'at': place, 'list': view.query})}",
        left_to_others=left_to_others(who, found),
        changes={asked.id: call.changes for call in edited for asked in call.approvals},
        latest=None if whole else LATEST_PASSES,
        latest_stages=LATEST_STAGES,
        awaited=[each for each in found.waits if set(each.commands) <= {"signal"} and not held_tool(each)],
        expired=bool(found.approvals) and all(each.stale == "expired" for each in found.waits),
        spend=_spend(found),
        resumable=own and resumable,
        cancellable=own and (resumable or found.status in PAUSES),
        diagram=_diagram(found) if "passes" in shown else None,
    )


def holds(desks: Desks, who: Principal) -> str:
    past = [each for each in holding.listed(desks, who, lifted=True) if each["lifted_by"]][:LATEST_HOLDS]
    writes = sorted({name for agent in desks.agents for name in holding.writes_of(agent)})
    return _render("holds", **_frame(desks, who, View()), past=past, writes=writes, may_hold=HOLD in who.scopes)


def error(status: int, message: str, asks_token: bool) -> str:
    return _render("error", who=None, status=status, message=message, asks_token=asks_token)


def list_url(path: str, view: View) -> str:
    return f"{path}?{view.query}" if view.query else path


def run_url(run_id: str, agent: str = "", view: View | None = None) -> str:
    given = {"id": run_id, "agent": agent, "list": view and view.query}
    return f"run?{urlencode({name: value for name, value in given.items() if value})}"


def _frame(desks: Desks, who: Principal, view: View) -> dict[str, Any]:
    """What every page needs. `holds` is None for someone who is not shown them."""
    names, in_force = [each.name for each in desks.agents], holding.listed(desks, who) if holding.may_see(who) else None
    return {"who": who, "view": view, "agents": names, "several": len(names) > 1, "holds": in_force}


def _render(page: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{page}.html").render(page=page, **values)


def _diagram(run: Run) -> str:
    """The run on its flow, or else on its loop. Drawing is slow, so runs that came the same way share a picture."""
    agent = Agent(run.state.agent)
    way = [(it.source, it.outcome, it.stage) for it in path_taken(run)] or edges_taken(run.events).items()
    drawn = _drawings(agent.graph, agent.flow, tuple(way), agent.flow and run.status)
    if not drawn:
        try:
            drawn.append(Markup(inline_svg(agent, run=run)))
        except InterlockError as cause:
            return str(cause)
    return drawn[0]


@lru_cache(64)
def _drawings(*key: object) -> list[str]:
    """Where the picture for this key is kept. The list is empty until it has been drawn."""
    return []


def _spend(run: Run) -> list[tuple[str, str, str]]:
    """Each limit's name, what the whole run has used of it, and its cap in words."""
    found = []
    for limit, name in {
        "turns": "Turns",
        "calls": "Calls",
        "tokens": "Tokens",
        "usd": "Cost",
        "seconds": "Time",
    }.items():
        used, (each, whole) = getattr(run.usage, limit), run.state.agent.caps[limit]
        cap = f"{_figure(limit, whole)} in all" if whole < math.inf else ""
        cap = f"{_figure(limit, each)} a message" if each < whole else cap
        found.append((name, _figure(limit, used), f"limit {cap}" if cap else "no limit"))
    return found


def _figure(limit: str, value: float) -> str:
    return amount(limit, value) if limit == "usd" else f"{round(value, 1):,.15g}{' s' if limit == 'seconds' else ''}"


def _json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


def _is_text(value: Any) -> bool:
    """Whether a value can be shown without quotes, and not be taken for another."""
    return isinstance(value, str) and value == value.strip() and value not in ("", "true", "false", "null")


def _marked(value: Any) -> Markup:
    """Text or JSON, with a highlight on each character that is spelled out."""
    escaped = Markup.escape(visible(value if _is_text(value) else _json(value)))
    return Markup(_SPELLED.sub(r"<mark>\g<0></mark>", str(escaped)))


@dataclass(frozen=True)
class _Field:
    text: str
    kind: str  # how the page's script reads it back: "text" or "json"


def _field(value: Any) -> _Field:
    """An argument as a person edits it. What text would hide is shown as JSON, with escapes."""
    if _is_text(value) and visible(value) == value:
        return _Field(value, "text")
    text = _json(value)
    return _Field(text.translate({ord(c): json.dumps(c)[1:-1] for c in set(text) if visible(c) != c}), "json")


def _time(seconds: float) -> Markup:
    moment = datetime.fromtimestamp(min(seconds, 2.5e11), UTC)  # an approval may be set to outlast the calendar
    return Markup(f'<time datetime="{moment:%Y-%m-%dT%H:%M:%SZ}">{moment:%Y-%m-%d %H:%M} UTC</time>')


def _printed(value: Any) -> Any:
    return value if isinstance(value, Markup) else visible(str(value))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=jinja2.pass_context(lambda _, value: _printed(value)),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(json=_json, marked=_marked, field=_field, fields=fields_of, time=_time, shorten=shorten)
_TEMPLATES.filters.update(label=label, line=in_a_line, plainly=plainly)
_TEMPLATES.globals.update(list_url=list_url, run_url=run_url)
