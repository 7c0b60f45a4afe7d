"""The inbox's routes: its pages, and the JSON API that they answer through."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ...core import errors
from ...core.agent import Agent
from ...core.commands import Signal
from ...core.principal import Principal
from ...core.runs.run import Run
from . import holds, listing, pages, posts
from .desk import Desks, account
from .gate import LOOPBACK, Gate
from .outcomes import outcome_of
from .responses import call, error_json, json_response
from .senders import Webhook
from .tokens import Tokens
from .views import View, cursor_text, read_cursor
from .webhooks import Webhooks

Authenticate = Callable[[Request], Principal | Awaitable[Principal | None] | None]
Handler = Callable[[Request, Principal], Response | Awaitable[Response]]

# The first that fits gives the status and the word.
_ERRORS: list[tuple[type[errors.InterlockError], int, str]] = [
    (errors.RunNotFound, 404, "not_found"),
    (errors.NotPermitted, 403, "not_permitted"),
    (errors.StaleApproval, 409, "stale"),
    (errors.RunBusy, 409, "busy"),
    (errors.CommandRefused, 409, "refused"),
    (errors.DefinitionError, 400, "bad_request"),
    (errors.StorageError, 503, "storage"),
    (errors.InterlockError, 500, "failed"),
]
# These name files, hosts and code, so people are told something else.
_FOR_THE_LOG = [
    (errors.DamagedJournal, "This run's record is damaged."),
    (errors.StorageError, "The records cannot be reached. Try again in a moment."),
    (errors.GraphChanged, "The agent has changed since this run began, and cannot go on with it."),
]


def inbox(
    agent: Agent | Sequence[Agent],
    *,
    authenticate: Authenticate,
    hosts: Collection[str] = LOOPBACK,
    sign_in: str | None = None,
    keep_scopes: bool = False,
    webhooks: Sequence[Webhook] = (),
) -> ASGIApp:
    """The inbox of one agent or of a list of them, to serve or to mount under any path.

    Args:
        agent: Its tools run in this process when someone answers.
        authenticate: Sync or async. Gives the `Principal` who made a request, or None.
        hosts: The names by which people reach it. Any other Host header is refused.
        sign_in: Where to send a browser whose person is unknown.
        keep_scopes: Set it if `authenticate` knows only what people may approve. Otherwise a command from a run's
            own principal takes from the run every scope that they no longer hold.
        webhooks: The services that may send events. With none, there is no such endpoint.
    """
    desks = Desks(agent)
    if not callable(authenticate):
        raise errors.DefinitionError("authenticate= takes a function of the request that gives a Principal, or None.")
    for_people = Gate(Starlette(routes=_Inbox(desks, authenticate, sign_in, keep_scopes).routes()), hosts)
    if not webhooks:
        return for_people
    for_services = Route("/webhooks/{name}", Webhooks(desks.agents, webhooks).receive, methods=["POST"])
    if isinstance(authenticate, Tokens) and any(authenticate.knows(each.secret) for each in webhooks):
        raise errors.DefinitionError(
            "A webhook's secret is also a person's token, so they could send events. Change it."
        )
    return Router([for_services], redirect_slashes=False, default=for_people)


class _Inbox:
    def __init__(self, desks: Desks, authenticate: Authenticate, sign_in: str | None, keep_scopes: bool) -> None:
        self._desks, self._authenticate, self._sign_in = desks, authenticate, sign_in
        self._keep_scopes = keep_scopes
        self._tokens = authenticate if isinstance(authenticate, Tokens) else None

    def routes(self) -> list[Route | Mount]:
        # A run's id goes in the query, since in a path its slashes and dots would be read as the path's own.
        shown = {"/": self._queue_page, "/runs": self._runs_page, "/run": self._run_page}
        shown |= {"/next": self._next_page, "/holds": self._holds_page}
        read = {"queue": self._queue, "runs": self._runs, "run": self._run, "holds": self._holds}
        return [
            *(Route(path, partial(self._page, handler)) for path, handler in shown.items()),
            *(Route(f"/api/{name}", partial(self._api, handler)) for name, handler in read.items()),
            Route("/api/holds/{act}", partial(self._api, self._change_holds), methods=["POST"]),
            Route("/api/{command}", partial(self._api, self._give), methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).parent / "static", follow_symlink=True)),
        ]

    async def _page(self, handler: Handler, request: Request) -> Response:
        if self._tokens and (signed_in := self._tokens.sign_in(request)):
            return signed_in
        return await self._respond(handler, request, self._error_page)

    async def _api(self, handler: Handler, request: Request) -> Response:
        return await self._respond(handler, request, error_json)

    async def _respond(self, handler: Handler, request: Request, fail: Callable[[int, str, str], Response]) -> Response:
        try:
            who = await call(self._authenticate, request)
            if who is None:
                tried = self._tokens and "token" in request.query_params
                return fail(
                    401, "unauthenticated", "That token is not valid." if tried else "Sign in to use the inbox."
                )
            if not isinstance(who, Principal):
                raise errors.InterlockError(f"authenticate= gave a {type(who).__name__}, not a Principal or None.")
            response: Response = await call(handler, request, who)
            return response
        except errors.InterlockError as error:
            status, word = next(row[1:] for row in _ERRORS if isinstance(error, row[0]))
            return fail(status, word, _message_of(error))
        except ClientDisconnect:
            raise HTTPException(400) from None

    def _error_page(self, status: int, error: str, message: str) -> Response:
        if status == 401 and self._sign_in:
            return RedirectResponse(self._sign_in, 303)
        return HTMLResponse(pages.error(status, message, asks_token=status == 401 and bool(self._tokens)), status)

    def _queue_page(self, request: Request, who: Principal) -> Response:
        return HTMLResponse(pages.queue(self._desks, who, View.of(request.query_params)))

    def _runs_page(self, request: Request, who: Principal) -> Response:
        return HTMLResponse(pages.runs(self._desks, who, View.of(request.query_params)))

    def _run_page(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        desk, run = self._desks.find(who, query.get("id", ""), query.get("agent", ""))
        return HTMLResponse(pages.run(self._desks, who, desk, run, _list_of(query), whole="whole" in query))

    def _next_page(self, request: Request, who: Principal) -> Response:
        """Leads to the item after a run's, as the queue stands now."""
        query = request.query_params
        view, place = _list_of(query), read_cursor(query["at"]) if query.get("at") else None
        found = listing.after(self._desks, who, view, place, (query.get("agent", ""), query.get("id", "")))
        if found is None:
            return RedirectResponse(pages.list_url("./", view.first()), 303)
        view, row = found
        return RedirectResponse(pages.run_url(row.run_id, row.agent if len(self._desks.agents) > 1 else "", view), 303)

    def _holds_page(self, request: Request, who: Principal) -> Response:
        return HTMLResponse(pages.holds(self._desks, who))

    def _queue(self, request: Request, who: Principal) -> Response:
        view = View.of(request.query_params)
        page = listing.queue(self._desks, who, view)
        total = listing.total(self._desks, who, view, page)
        following = page.following and cursor_text(page.following)
        return json_response({"items": page.items, "next": following, "total": total})

    def _runs(self, request: Request, who: Principal) -> Response:
        page = listing.runs(self._desks, who, View.of(request.query_params))
        fields = ("agent", "id", "status", "principal", "created", "updated")
        items = [{name: getattr(each, name) for name in fields} for each in page.items]
        return json_response({"items": items, "next": page.following and cursor_text(page.following)})

    def _run(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        _, run = self._desks.find(who, query.get("id", ""), query.get("agent", ""))
        return _run_json(who, run, query.get("wait", ""))

    def _holds(self, request: Request, who: Principal) -> Response:
        return json_response({"items": holds.listed(self._desks, who, lifted="lifted" in request.query_params)})

    async def _change_holds(self, request: Request, who: Principal) -> Response:
        if (act := {"place": holds.place, "lift": holds.lift}.get(request.path_params["act"])) is None:
            return error_json(404, "not_found", "A hold is placed at api/holds/place, and lifted at api/holds/lift.")
        await asyncio.shield(posts.detached(act(self._desks, who, await request.body())))
        return await run_in_threadpool(self._holds, request, who)

    async def _give(self, request: Request, who: Principal) -> Response:
        name = request.path_params["command"]
        if (kind := posts.command_named(name)) is None:
            return error_json(404, "not_found", f"The inbox has no command {name!r:.60}.")
        command = posts.parse(kind, await request.body(), who)
        desk, _ = await run_in_threadpool(self._desks.find, who, command.run_id, request.query_params.get("agent", ""))
        if isinstance(command, Signal) and command.event not in posts.signal_names(desk.agent, decisions=True):
            raise errors.NotPermitted("The inbox takes decisions. An event comes from the application, or by webhook.")
        run = await posts.give(desk, who, command, self._keep_scopes)
        return await run_in_threadpool(_run_json, who, run, getattr(command, "wait_id", ""))


def _list_of(query: QueryParams) -> View:
    """The view of the queue from which someone came to a run."""
    return View.of(QueryParams(query.get("list", "")))


def _message_of(error: errors.InterlockError) -> str:
    for kind, message in _FOR_THE_LOG:
        if isinstance(error, kind):
            errors.log.warning("The inbox failed: %s", error)
            return f"{message} The cause is in the server's log."
    return str(error)


def _run_json(who: Principal, run: Run, wait_id: str) -> Response:
    return json_response({**account(who, run), "outcome": outcome_of(who, run, wait_id)})
