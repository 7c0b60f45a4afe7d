"""The shop's web app: its own sign-in, a chat that streams, and the inbox for its managers."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from ...checkpointers import SQLite
from ...core.agent import Agent
from ...core.clock import Clock
from ...core.conversation.model import Model
from ...core.errors import DefinitionError, InterlockError, NotPermitted, RunBusy, RunNotFound, StaleApproval, log
from ...core.principal import Principal
from ...core.runs.run import Run
from ...review.passes import conversation, passes
from ..watching import watching
from ..web import Gate, inbox
from .agent import support_agent
from .database import Database
from .stand_in import YES, stand_in

SCOPES = {"customer": {"orders:read", "refunds:write"}, "manager": {"approve", "refunds:approve"}}
_CONVERSATIONS = 6  # the latest of a customer's, which their page lists
_DOING = {"get_order": "Looking up your order…", "refund_order": "Preparing the refund…"}
# An error's own text is for developers.
_PROBLEMS: dict[type[Exception], str] = {
    RunBusy: "We are still working on your last message. Please send this one again in a moment.",
    StaleApproval: "That request has expired or changed, so your answer was not used.",
}
_ANY_PROBLEM = 'That did not go through. Please try again, or choose "New conversation".'


class Message(BaseModel):
    id: str  # made by the browser, so that a message sent twice is heard once
    text: str
    run_id: str | None = None  # None starts a conversation
    confirms: str | None = None  # the approval on the customer's screen that they say yes to
    declines: str | None = None


def shop_app(folder: Path, model: Model | None = None, clock: Clock | None = None) -> FastAPI:
    """While it is served, it also expires old requests and takes up the runs that a crash cut short."""
    folder.mkdir(parents=True, exist_ok=True)
    database = Database(folder / "shop.db")
    agent = support_agent(model or stand_in(), database, SQLite(folder / "runs.db"), clock)
    app = FastAPI(openapi_url=None, lifespan=lambda app: watching(agent))
    app.state.agent = agent
    app.add_middleware(Gate)

    def signed_in(request: Request) -> Principal | None:
        person = database.person(request.cookies.get("shop_session", ""))
        return Principal(person[0], SCOPES[person[1]]) if person else None

    def required(who: Annotated[Principal | None, Depends(signed_in)]) -> Principal:
        if who is None:
            raise HTTPException(401, "Sign in first.")
        return who

    @app.post("/sign-in", status_code=204)
    def sign_in(name: Annotated[str, Body(embed=True, max_length=100)], response: Response) -> None:
        if (token := database.sign_in(name)) is None:
            raise HTTPException(401, "There is no such person.")
        response.set_cookie("shop_session", token, httponly=True, samesite="lax")

    @app.get("/me")
    def me(who: Annotated[Principal, Depends(required)], run_id: str | None = None) -> Response:
        """The page names the conversation that is open, so that news of another does not replace it."""
        latest = [] if "approve" in who.scopes else [it.id for it in agent.runs(by=who, limit=_CONVERSATIONS)]
        chats = {each: _chat(agent.get(each, by=who)) for each in latest}
        run_id = next(iter(chats), "") if run_id is None else run_id
        chat = chats.pop(run_id, None)
        if run_id and not chat:
            with suppress(RunNotFound, NotPermitted, DefinitionError):
                chat = _chat(agent.get(run_id, by=who))
        orders = list(database.orders(who.id).values())
        shown = {"name": who.id, "orders": orders, "chat": chat, "others": list(chats.values())}
        return Response(json.dumps(shown, default=str), media_type="application/json")

    @app.post("/chat")
    def chat(message: Message, who: Annotated[Principal, Depends(required)]) -> StreamingResponse:
        return StreamingResponse(_lines(agent, _command(message, who)), media_type="application/x-ndjson")

    app.mount("/inbox", inbox(agent, authenticate=signed_in, sign_in="/"))
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True, follow_symlink=True))
    return app


def _command(message: Message, who: Principal) -> Callable[[Agent], Coroutine[Any, Any, Run]]:
    """The run's id comes from the browser, so each command is given `who`, and refuses anyone else's run."""
    run_id, declines = message.run_id, message.declines
    if run_id is None:
        return lambda agent: agent.arun(message.text, f"{who.id}-{message.id}", who)
    if declines:
        return lambda agent: agent.adeny(run_id, declines, who, message.text)
    text = YES if message.confirms else message.text
    return lambda agent: agent.areply(run_id, text, message.id, who, confirms=message.confirms)


async def _lines(agent: Agent, command: Callable[[Agent], Coroutine[Any, Any, Run]]) -> AsyncIterator[str]:
    """A line of JSON for each event that a customer should see. Tools' results stay on the server."""
    try:
        async for event in agent.astream(command):
            if event.type == "text":
                yield _line(type="text", text=event.text)
            elif event.type == "text_withdrawn":
                yield _line(type="text_withdrawn")
            elif event.type == "call":
                yield _line(type="call", doing=_DOING.get(event.call.tool, "Working…"))
            elif event.type == "stopped":
                yield _line(type="stopped", chat=_chat(event.run))
    except InterlockError as error:
        log.info("A customer's message was refused: %s", error)
        yield _line(type="error", message=_PROBLEMS.get(type(error), _ANY_PROBLEM))


def _line(**fields: Any) -> str:
    return json.dumps(fields) + "\n"


def _chat(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "status": run.status,
        "messages": conversation(passes(run, for_customer=True)),
        "confirm": [{"id": each.id, "text": each.preview} for each in run.approvals if each.scope is None],
        # The model reads a message that comes during a wait when the wait is over.
        "has_unread": any(text != YES for each in run.approvals for text in each.messages),
    }
