"""Signing in with a secret token, for an inbox that stands alone."""

import hashlib
from collections.abc import Mapping
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ...core.errors import DefinitionError
from ...core.principal import Principal

MIN_TOKEN_CHARS = 16


class Tokens:
    """An `authenticate` that knows people by their tokens: in `Authorization: Bearer`, or from a `?token=` link."""

    def __init__(self, people: Mapping[str, Principal]) -> None:
        for token in people:
            check_secret("A token", token)
        # Looked up by digest, so that the time a lookup takes says nothing of any token.
        self._people = {_digest(token): who for token, who in people.items()}

    async def __call__(self, request: Request) -> Principal | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token if scheme.lower() == "bearer" else request.cookies.get(_cookie(request), "")
        return self._people.get(_digest(token))

    def knows(self, token: str) -> bool:
        """Whether this token belongs to one of the people."""
        return _digest(token) in self._people

    def sign_in(self, request: Request) -> Response | None:
        """If the address holds a known token, move it to a cookie, and so out of the address bar."""
        token = request.query_params.get("token", "").strip()
        if not self.knows(token):
            return None
        rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "token"])
        response = RedirectResponse(f"./{request.url.path.rpartition('/')[2]}{'?' if rest else ''}{rest}", 303)
        path, secure = request.scope.get("root_path") or "/", request.url.scheme == "https"
        response.set_cookie(_cookie(request), token, path=path, secure=secure, httponly=True, samesite="lax")
        return response


def check_secret(what: str, secret: object) -> None:
    if not (isinstance(secret, str) and len(secret) >= MIN_TOKEN_CHARS and all("!" <= each <= "~" for each in secret)):
        raise DefinitionError(f"{what} must be {MIN_TOKEN_CHARS} or more ASCII characters, with no spaces.")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def _cookie(request: Request) -> str:
    # A browser shares cookies between the ports of a host, and two inboxes must not sign each other out.
    return f"interlock_{_digest(request.headers['host']).hex()[:8]}"
