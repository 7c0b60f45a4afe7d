"""What the inbox and its webhooks both need to answer a request."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """Sync code may wait on a database, so it stays off the loop."""
    result = function(*args) if inspect.iscoroutinefunction(function) else await run_in_threadpool(function, *args)
    return await result if inspect.isawaitable(result) else result


def json_response(value: Any, status: int = 200) -> Response:
    # ASCII, because a run's text may hold a lone surrogate, which UTF-8 cannot.
    return Response(json.dumps(value, default=vars), status, media_type="application/json")


def error_json(status: int, error: str, message: str) -> Response:
    return json_response({"error": error, "message": message}, status)
