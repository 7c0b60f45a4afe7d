"""The tools of an MCP server, under the same policy as local ones."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack
from urllib.parse import parse_qsl, unquote, urlsplit

from ..core.calls.relaying import RelayContext
from ..core.data.plain import readable, shorten
from ..core.data.secret_names import is_secret_name
from ..core.errors import (
    DefinitionError,
    InterlockError,
    Retryable,
    Terminal,
    Unconfirmed,
    log,
    needs_extra,
    suggestion,
)
from ..core.policy.call import Schema, ToolContext
from ..core.policy.tool import Effect, Tool
from .define import defining
from .mcp_results import result_text, result_value
from .options import TOOL_NAME, Options, assemble, check_options, is_seconds

if TYPE_CHECKING:
    from .credentials import Credentials

_ERROR_CHARS = 4000
_RELAYED = {"content", "structured_content", "is_error", "meta"}
_URL = re.compile(r"https?://([^/@\s\[\]]*@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?([/?]|$)")


class MCP:
    """An MCP server, for an agent's `tools=`. It is first contacted when the agent is compiled.

    Args:
        server: A URL, or a command as a list.
        reads: The tools that change nothing. Every other one is a write, whatever the server says of it.
        only: The tools to offer. All, by default.
        atomic: The writes that have done nothing when they report an error. Any other's error leaves it unknown.
        prefix: Goes before each tool's name. The other options use the server's own names.
        policy: Options for single tools, by name, with the keywords of `tool`.
        env: Variables for a command, which otherwise inherits only a few, such as PATH and HOME.
        cwd: The folder to run a command in.
        headers: HTTP headers for a URL.
        credentials: Gives the user's own headers or variables for each call, from its `ToolContext`.
        connect_timeout: Seconds to connect and list the tools.
        options: Keywords of `tool`, for every tool whose `policy` does not say otherwise.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        reads: Collection[str] = (),
        *,
        only: Collection[str] | None = None,
        atomic: Collection[str] = (),
        prefix: str = "",
        policy: Mapping[str, Options] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        credentials: "Credentials | None" = None,
        connect_timeout: float = 30.0,
        **options: Unpack[Options],
    ) -> None:
        address = _address(server, env, cwd, headers)
        self._reads, self._atomic = _names("reads", reads), _names("atomic", atomic)
        self._only = None if only is None else _names("only", only)
        self._prefix, self._policy, self._options = prefix, policy or {}, options
        self._revisions: dict[str, str] = {}  # of each tool, as it was loaded or as a person was last asked about it
        if not (is_seconds(connect_timeout) and connect_timeout):
            raise DefinitionError(f"MCP(connect_timeout=...) takes seconds above 0, not {connect_timeout!r}.")
        if not isinstance(prefix, str) or "name" in options:
            raise DefinitionError('MCP sets the names of its tools apart with a string, as in prefix="shop_".')
        if not (isinstance(self._policy, Mapping) and all(isinstance(o, Mapping) for o in self._policy.values())):
            raise DefinitionError('MCP(policy=...) takes options by tool, as in {"refund": {"ask": False}}.')
        with needs_extra("mcp", "MCP"):
            from .connection import Connection
            from .credentials import UserConnections
        if not (credentials is None or callable(credentials)):
            raise DefinitionError("MCP(credentials=...) takes a function from a ToolContext to the user's secrets.")
        folder = None if cwd is None else os.fspath(cwd)
        shared = _shared_secrets(address, {**(env or {}), **(headers or {})})

        def connect(secrets: Mapping[str, str]) -> Connection:
            _check_strings("credentials", secrets)
            hidden = [*shared, *secrets.values()]
            if not isinstance(address, str):
                return Connection(address, {**(env or {}), **secrets}, folder, None, connect_timeout, hidden)
            _check_headers(secrets)
            own = {name.lower(): value for name, value in [*(headers or {}).items(), *secrets.items()]}
            return Connection(address, None, None, own, connect_timeout, hidden)

        self._connection = connect({})
        self._users = UserConnections(credentials, connect, connect_timeout) if credentials else None

    def load_tools(self) -> list[Tool]:
        """Return the tools that the server lists now. One that is unusable is left out, unless an option names it."""
        try:
            listed = self._connection.list_tools()
        except Retryable as error:
            raise InterlockError(str(error)) from None
        named = {"reads": self._reads, "only": self._only or (), "atomic": self._atomic, "policy": self._policy}
        for option, names in named.items():
            for name in names:
                if name not in listed:
                    raise DefinitionError(
                        f"{self._connection.label} has no tool {name}, which {option}= names. "
                        + suggestion(name, listed)
                    )
        tools = []
        for name in (each for each in listed if self._only is None or each in self._only):
            offered_as = self._policy.get(name, {}).get("name") or self._prefix + name
            try:
                schema = _usable_schema(listed[name], offered_as)
            except DefinitionError as error:
                if any(name in names for names in named.values()):
                    raise
                log.warning("%s It is left out.", error)
            else:
                tools.append(self._tool(listed[name], offered_as, schema))
        return tools

    def close(self) -> None:
        """Disconnect, and stop a command. It also happens at exit. A later call connects again."""
        self._connection.close()
        if self._users:
            self._users.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _tool(self, listed: Any, offered_as: str, schema: Schema) -> Tool:
        from .connection import revision_of

        name = listed.name
        self._revisions[name] = revision_of(listed)
        effect: Effect = "read" if name in self._reads else "write"
        options: dict[str, Any] = {**self._options, **self._policy.get(name, {}), "name": offered_as}
        options["description"] = options.get("description") or listed.description or listed.title or ""

        async def call(ctx: ToolContext, /, **arguments: Any) -> Any:
            _check_sendable(arguments)
            send: Any = partial(self._users.call, ctx) if self._users else self._connection.call
            result = await send(
                name,
                arguments,
                ctx.idempotency_key,
                writes=effect == "write",
                timeout=made.timeout,
                revision=self._revisions[name] if isinstance(ctx, RelayContext) else None,
            )
            if isinstance(ctx, RelayContext):
                ctx.replies.append(result.model_dump(mode="json", by_alias=True, exclude_none=True, include=_RELAYED))
            if not result.is_error:
                return result_value(result)
            reason = shorten(result_text(result), _ERROR_CHARS)
            if effect == "read" or name in self._atomic:
                raise Terminal(reason or "The server reported an error.")
            # A server reports a failure in the same way before and after it has acted.
            raise Unconfirmed(f"the server reported an error: {reason or 'it gave no reason'}")

        def revision() -> str:
            now = self._revisions[name] = revision_of(self._connection.list_tools().get(name))
            return now

        with _defining(listed):
            check_options(effect, options)
            made = assemble(effect, schema, call, options, revision=revision)
        return made


def _defining(listed: Any) -> AbstractContextManager[None]:
    return defining(f"{listed.name!r:.80} of an MCP server")


def _usable_schema(listed: Any, offered_as: str) -> Schema:
    """Return a tool's schema, or raise if the server's own description of the tool cannot be used."""
    from .connection import MALFORMED
    from .raw import closed_schema

    with _defining(listed):
        if fault := (listed.meta or {}).get(MALFORMED):
            raise DefinitionError(f"its listing breaks the protocol at {fault!s:.100}.")
        if not TOOL_NAME.fullmatch(str(offered_as)):
            raise DefinitionError("its name is not 1 to 128 letters, digits or _ . - / : characters. Give it a name=.")
        return closed_schema(listed.input_schema)


def _check_strings(option: str, value: Any) -> None:
    if not (isinstance(value, Mapping) and all(isinstance(each, str) for each in [*value, *value.values()])):
        raise DefinitionError(f"MCP({option}=...) needs a dict of strings. Is one of its values None?")


def _check_headers(headers: Mapping[str, str]) -> None:
    """The HTTP client's own refusal would quote the value, which is usually a secret."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable() and value == value.strip()):
            raise DefinitionError(f"The {name} header holds a line break, outer space or non-ASCII character.")


def _address(server: Any, env: Any, cwd: Any, headers: Any) -> str | list[str]:
    _check_strings("env", env or {})
    _check_strings("headers", headers or {})
    _check_headers(headers or {})
    if isinstance(server, str) and _URL.match(server):
        if env or cwd:
            raise DefinitionError("env= and cwd= are for an MCP server that is a command. A URL takes headers=.")
        return server
    if isinstance(server, list | tuple) and server and all(isinstance(each, str | os.PathLike) for each in server):
        if headers:
            raise DefinitionError("headers= is for an MCP server that is a URL. A command takes env=.")
        return [os.fspath(each) for each in server]
    raise DefinitionError('MCP takes an http(s) URL, or a command as a list, such as ["python", "server.py"].')


def _shared_secrets(address: str | list[str], given: Mapping[str, str]) -> list[str]:
    """The headers, variables and parts of a URL that are named as secrets. A path is not one, even that of a key."""
    named = list(given.items())
    if isinstance(address, str):
        url = urlsplit(address)
        named += [*parse_qsl(url.query), ("password", unquote(url.password or ""))]
    return [value for name, value in named if is_secret_name(name) and not os.path.exists(value)]


def _names(option: str, names: Any) -> tuple[str, ...]:
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, Collection) and all(isinstance(each, str) for each in names)):
        raise DefinitionError(f"MCP({option}=...) takes a list of the server's tool names, not {names!r:.60}.")
    return tuple(names)


def _check_sendable(arguments: dict[str, Any]) -> None:
    try:
        readable(arguments).encode()
    except UnicodeEncodeError:  # the SDK would drop the connection over it
        raise Terminal("An argument holds a lone surrogate, which MCP cannot carry. Remove it.") from None
