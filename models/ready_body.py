"""Sends a request's body as bytes that are already encoded.

An SDK's typed call copies and encodes the whole history, so each turn would cost more than the last. The adapters
encode each message once instead. They make the typed call with an empty conversation, and the SDK adds its address,
headers and error handling. The HTTP client then puts the real body in the request that the SDK asks it to build.

All the parts are public: the SDKs' `http_client=`, their `DefaultHttpxClient`, and httpx's `build_request`, in which
`content=` takes the place of any other body. If an SDK ever built its requests otherwise, servers would get the empty
conversation, and the tests of every provider would fail. An application's own client is never treated in this way.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_body: ContextVar[bytes | None] = ContextVar("interlock.models.body", default=None)


@contextmanager
def ready_body(content: bytes) -> Iterator[None]:
    """Within this block, a client from `taking_ready_bodies` sends `content` as the body of its request."""
    token = _body.set(content)
    try:
        yield
    finally:
        _body.reset(token)


@cache
def taking_ready_bodies(http_class: Any) -> Any:
    """A subclass of an SDK's HTTP client, sync or async, that obeys `ready_body`."""

    class Http(http_class):  # type: ignore[misc]
        def build_request(self, *args: Any, **settings: Any) -> Any:
            ready = {} if (content := _body.get()) is None else {"content": content}
            return super().build_request(*args, **settings | ready)

    return Http
