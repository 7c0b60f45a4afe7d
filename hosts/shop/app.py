"""The shop's web app: its own sign-in, a chat that streams, and the inbox for its managers."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel

from ...checkpointers import SQLite
from ...core.agent import Agent
from ...core.conversation.model import Model
from ...core.errors import InterlockError
from ...core.principal import Principal
from ...core.runs.run import Run
from ...review.passes import conversation, passes
from ..web import Gate, inbox
from .agent import support_agent
from .database import Database
from .stand_in import stand_in

SCOPES = {"customer": {"orders:read", "refunds:write"}, "manager": {"approve", "refunds:approve"}}


class Message(BaseModel):
    id: str  # made by the browser, so that a message sent twice is heard once
    text: str
    run_id: str | None = None  # None starts a conversation
    confirms: str | None = None  # the approval on the customer's screen that they say yes to
    declines: str | None = None


def shop_app(folder: Path, model: Model | None = None) -> FastAPI:
    folder.mkdir(parents=True, exist_ok=True)
    database = Database(folder / "shop.db")
    agent = support_agent(model or stand_in(), database, SQLite(folder / "runs.db"))
    app = FastAPI(openapi_url=None)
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
    def me(who: Annotated[Principal, Depends(required)]) -> Response:
        latest = [] if "approve" in who.scopes else agent.runs(by=who, limit=1)
        chat = _chat(agent.get(latest[0].id, by=who)) if latest else None
        shown = {"name": who.id, "orders": list(database.orders(who.id).values()), "chat": chat}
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
    return lambda agent: agent.areply(run_id, message.text, message.id, who, confirms=message.confirms)


async def _lines(agent: Agent, command: Callable[[Agent], Coroutine[Any, Any, Run]]) -> AsyncIterator[str]:
    """A line of JSON for each event that a customer should see. Tools' results stay on the server."""
    try:
        async for event in agent.astream(command):
            if event.type == "text":
                yield _line(type="text", text=event.text)
            elif event.type == "text_withdrawn":
                yield _line(type="text_withdrawn")
            elif event.type == "call":
                yield _line(type="call", tool=event.call.tool)
            elif event.type == "stopped":
                yield _line(type="stopped", chat=_chat(event.run))
    except InterlockError as error:
        yield _line(type="error", message=str(error))


def _line(**fields: Any) -> str:
    return json.dumps(fields) + "\n"


def _chat(run: Run) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "status": run.status,
        "messages": conversation(passes(run, for_customer=True)),
        "confirm": [{"id": each.id, "text": each.preview} for each in run.approvals if each.scope is None],
    }
