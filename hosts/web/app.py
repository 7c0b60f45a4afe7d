"""The inbox's routes: three pages, and the JSON API that they answer through."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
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
from . import pages, posts
from .desk import Desk, account, read_cursor
from .gate import LOOPBACK, Gate
from .outcomes import outcome_of
from .responses import call, error_json, json_response
from .senders import Webhook
from .tokens import Tokens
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


def inbox(
    agent: Agent,
    *,
    authenticate: Authenticate,
    hosts: Collection[str] = LOOPBACK,
    sign_in: str | None = None,
    keep_scopes: bool = False,
    webhooks: Sequence[Webhook] = (),
) -> ASGIApp:
    """The inbox of one agent, to serve or to mount under any path.

    Args:
        agent: Its tools run in this process when someone answers.
        authenticate: Sync or async. Gives the `Principal` who made a request, or None.
        hosts: The names by which people reach it. Any other Host header is refused.
        sign_in: Where to send a browser whose person is unknown.
        keep_scopes: Set it if `authenticate` knows only what people may approve. Otherwise a command from a run's
            own principal takes from the run every scope that they no longer hold.
        webhooks: The services that may send events. With none, there is no such endpoint.
    """
    if not isinstance(agent, Agent):
        raise errors.DefinitionError(f"inbox() takes what compile() returns, not {agent!r:.60}.")
    if not callable(authenticate):
        raise errors.DefinitionError("authenticate= takes a function of the request that gives a Principal, or None.")
    for_people = Gate(Starlette(routes=_Inbox(Desk(agent), authenticate, sign_in, keep_scopes).routes()), hosts)
    if not webhooks:
        return for_people
    for_services = Route("/webhooks/{name}", Webhooks(agent, webhooks).receive, methods=["POST"])
    if isinstance(authenticate, Tokens) and any(authenticate.knows(each.secret) for each in webhooks):
        raise errors.DefinitionError(
            "A webhook's secret is also a person's token, so they could send events. Change it."
        )
    return Router([for_services], redirect_slashes=False, default=for_people)


class _Inbox:
    def __init__(self, desk: Desk, authenticate: Authenticate, sign_in: str | None, keep_scopes: bool) -> None:
        self._desk, self._authenticate, self._sign_in = desk, authenticate, sign_in
        self._keep_scopes = keep_scopes
        self._tokens = authenticate if isinstance(authenticate, Tokens) else None

    def routes(self) -> list[Route | Mount]:
        # A run's id goes in the query, since in a path its slashes and dots would be read as the path's own.
        shown = {"/": self._queue_page, "/runs": self._runs_page, "/run": self._run_page}
        read = {"queue": self._queue, "runs": self._runs, "run": self._run}
        return [
            *(Route(path, partial(self._page, handler)) for path, handler in shown.items()),
            *(Route(f"/api/{name}", partial(self._api, handler)) for name, handler in read.items()),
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
            return next(fail(status, word, str(error)) for kind, status, word in _ERRORS if isinstance(error, kind))
        except ClientDisconnect:
            raise HTTPException(400) from None

    def _error_page(self, status: int, error: str, message: str) -> Response:
        if status == 401 and self._sign_in:
            return RedirectResponse(self._sign_in, 303)
        return HTMLResponse(pages.error(status, message, asks_token=status == 401 and bool(self._tokens)), status)

    def _queue_page(self, request: Request, who: Principal) -> Response:
        return HTMLResponse(pages.queue(self._desk, who, read_cursor(request.query_params.get("before"))))

    def _runs_page(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        return HTMLResponse(pages.runs(self._desk, who, query.get("status") or None, read_cursor(query.get("before"))))

    def _run_page(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        return HTMLResponse(pages.run(self._desk, who, query.get("id", ""), whole="whole" in query))

    def _queue(self, request: Request, who: Principal) -> Response:
        rows, following = self._desk.queue(who, read_cursor(request.query_params.get("before")))
        return json_response({"items": rows, "next": following})

    def _runs(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        headers, following = self._desk.runs(who, query.get("status") or None, read_cursor(query.get("before")))
        fields = ("id", "status", "principal", "created", "updated")
        return json_response(
            {"items": [{name: getattr(each, name) for name in fields} for each in headers], "next": following}
        )

    def _run(self, request: Request, who: Principal) -> Response:
        query = request.query_params
        return _run_json(who, self._desk.run(who, query.get("id", "")), query.get("wait", ""))

    async def _give(self, request: Request, who: Principal) -> Response:
        name = request.path_params["command"]
        if (kind := posts.command_named(name)) is None:
            return error_json(404, "not_found", f"The inbox has no command {name!r:.60}.")
        command = posts.parse(kind, await request.body(), who)
        if isinstance(command, Signal) and command.event not in posts.signal_names(self._desk.agent, decisions=True):
            raise errors.NotPermitted("The inbox takes decisions. An event comes from the application, or by webhook.")
        run = await posts.give(self._desk, who, command, self._keep_scopes)
        return await run_in_threadpool(_run_json, who, run, getattr(command, "wait_id", ""))


def _run_json(who: Principal, run: Run, wait_id: str) -> Response:
    return json_response({**account(who, run), "outcome": outcome_of(who, run, wait_id)})
