"""The SDK client through which a hosted model sends: one that interlock opens, or the application's own."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cached_property
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..core.conversation.model import ModelError
from ..core.data.secret_names import is_secret_name
from ..core.errors import DefinitionError, needs_extra
from .ready_body import taking_ready_bodies

# For each SDK: its provider's host, the name of its client, and the settings of every client that interlock uses.
# The runtime retries, under the run's deadline. Anthropic's own span would count the tokens twice.
_VENDORS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "anthropic": ("api.anthropic.com", "Anthropic", {"max_retries": 0, "open_telemetry": False}),
    "openai": ("api.openai.com", "OpenAI", {"max_retries": 0}),
}
_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_access_key", "aws_secret_key", "aws_session_token")


class Clients:
    """Gives the client for the current process or event loop. Nothing is imported until one is needed."""

    def __init__(
        self,
        vendor: str,
        owner: str,
        given: Any,
        base_url: str | None,
        api_key: str | None,
        headers: Mapping[str, str] | None,
        transport: Any,
    ) -> None:
        self._vendor, self._owner, self._base_url, self._api_key = vendor, owner, base_url, api_key
        self._headers, self._transport = dict(headers or {}), transport
        self._host, self._class_name, self._settings = _VENDORS[vendor]
        self._third_party = base_url is not None and origin(base_url) != f"https://{self._host}"
        self.lacks_key = self._third_party and not api_key
        self.given = None if given is None else self._adopted(given)
        self._clients: dict[int, Any] = {}
        self._async_clients: dict[Any, tuple[Any, AsyncIterator[None]]] = {}

    def _adopted(self, client: Any) -> Any:
        """A copy of the application's client, which shares its connections and leaves its settings alone."""
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if self._vendor not in packages or not hasattr(client, "with_options"):
            example = f"{self._vendor}.{self._class_name}()"
            raise DefinitionError(f"client= takes a client such as {example}, not a {type(client).__name__}.")
        if self._base_url or self._api_key or self._transport:
            raise DefinitionError("With client=, give base_url, api_key and the transport to that client instead.")
        return client.with_options(**self._settings, default_headers=self._headers)

    @property
    def url(self) -> str:
        """Where requests go."""
        named = self.given.base_url if self.given else self._base_url
        return str(named or os.environ.get(f"{self._vendor.upper()}_BASE_URL") or f"https://{self._host}")

    @cached_property
    def given_is_async(self) -> bool:
        return self.given is not None and inspect.iscoroutinefunction(self.given.close)

    @cached_property
    def sdk(self) -> ModuleType:
        if self._vendor == "anthropic":
            import anthropic

            return anthropic
        with needs_extra("openai", "The OpenAI model"):
            import openai

        return openai

    def secrets(self, client: Any) -> list[str]:
        """What must not appear in an error. Anything short is a placeholder, and may be part of a word."""
        headers = client.default_headers.items() if self.given else ()
        held = [value for name, value in headers if is_secret_name(name)]
        held += [*(getattr(client, name, None) for name in _CREDENTIALS), *self._headers.values()]
        held += [value for name, value in parse_qsl(urlsplit(self.url).query) if is_secret_name(name)]
        return [each.removeprefix("Bearer ") for each in held if isinstance(each, str) and len(each) >= 8]

    def client(self) -> Any:
        # A forked worker that shared its parent's connections could read another run's reply.
        process = os.getpid()
        return self.given or self._clients.get(process) or self._clients.setdefault(process, self._connect(False))

    async def async_client(self, prepare: Callable[[], object]) -> Any:
        """The client of the running loop, since a connection belongs to the loop that opened it.

        `prepare` does slow imports, and is run on a thread before a loop's first request.
        """
        import asyncio

        if self.given:
            return self.given
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            await asyncio.to_thread(lambda: (self._key(), self.sdk, prepare()))
        if loop not in self._async_clients:
            for other in list(self._async_clients):
                if other.is_closed():
                    self._async_clients.pop(other, None)
            client = self._connect(True)
            self._async_clients[loop] = client, (closer := _close_with_loop(client))
            await anext(closer)
        return self._async_clients[loop][0]

    def _key(self) -> str:
        variable = f"{self._vendor.upper()}_API_KEY"
        key = (self._api_key or ("none" if self._third_party else os.environ.get(variable, ""))).strip()
        if not key:
            raise ModelError(f"{self._owner} has no API key. Set {variable}, or pass api_key= or client=.")
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"The API key of {self._owner} holds a character that no key has. Copy it again.")
        return key

    def _connect(self, asynchronous: bool) -> Any:
        key, sdk = self._key(), self.sdk
        headers: dict[str, Any] = {}
        if self._third_party:
            # The SDKs add these from the environment, where they were meant for the provider alone.
            lines = os.environ.get(f"{self._vendor.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip() for line in lines if ":" in line]
            for name in (*names, "OpenAI-Organization", "OpenAI-Project"):
                headers[name] = f"Bearer {key}" if name.lower() == "authorization" else sdk.Omit()
        address, _, query = self.url.partition("?")  # an SDK would put its path after the query
        http = taking_ready_bodies(sdk.DefaultAsyncHttpxClient if asynchronous else sdk.DefaultHttpxClient)
        return getattr(sdk, "Async" * asynchronous + self._class_name)(
            api_key=key,
            base_url=address if query else self._base_url,
            default_query=dict(parse_qsl(query, keep_blank_values=True)),
            default_headers=headers | self._headers,
            http_client=http(**({"transport": self._transport} if self._transport else {})),
            **self._settings,
            **({"admin_api_key": ""} if self._vendor == "openai" else {}),  # or it is taken from the environment
        )


async def _close_with_loop(client: Any) -> AsyncIterator[None]:
    """Closes the client at shutdown. An event loop has no hook for that, but it finishes open generators."""
    try:
        yield
    finally:
        await client.close()


def origin(url: object) -> str:
    """A URL without the password, path and query that may hold a secret."""
    try:
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    except ValueError:
        pass
    raise DefinitionError("base_url must be an http or https URL, such as http://127.0.0.1:8080.")
