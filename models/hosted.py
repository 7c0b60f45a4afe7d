"""A model behind a provider's SDK: its settings, and the waiting for a reply."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar, TypedDict

from ..core.conversation.model import Charge, Prompt, Reply
from ..core.conversation.prices import listed_window, price_of, provider_at
from ..core.errors import DefinitionError
from .attempt import Attempt, EncodedTools
from .billing import requested_terms
from .clients import Clients
from .failures import ProviderError
from .options import checked_options
from .provider_tools import ProviderTools
from .waiting import on_a_thread, wait_for
from .wire import Format, Json

_SHORT_REPLIES = re.compile(r"gpt-3\.5|gpt-4(-|$)|claude-3-(?!7)")  # these refuse a limit above 4,096
_REGIONAL_HOST = re.compile(r"https://\w+\.api\.openai\.com(?![\w.-])")


class Settings(TypedDict, total=False):
    """The keyword arguments that every hosted model takes."""

    client: Any
    window: int | None
    max_output_tokens: int | None
    timeout: float
    strict: bool
    options: Mapping[str, Any] | None
    provider_tools: Sequence[Mapping[str, Any] | str]
    headers: Mapping[str, str] | None
    provider: str | None
    transport: Any


class Hosted(ABC):
    """The base of `Anthropic` and `OpenAI`. Nothing is imported or connected until the first request."""

    _vendor: ClassVar[str]
    _default_window: ClassVar[int]

    def __init__(
        self,
        name: str,
        base_url: str | None,
        api_key: str | None,
        *,
        client: Any = None,
        window: int | None = None,
        max_output_tokens: int | None = None,
        timeout: float = 600,
        strict: bool = True,
        options: Mapping[str, Any] | None = None,
        provider_tools: Sequence[Mapping[str, Any] | str] = (),
        headers: Mapping[str, str] | None = None,
        provider: str | None = None,
        transport: Any = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f"{type(self).__name__} needs the name of a model.")
        for setting, value in {"window": window, "max_output_tokens": max_output_tokens}.items():
            if value is not None and not (type(value) is int and value > 0):
                raise DefinitionError(f"{setting} must be a whole number above zero, not {value!r}.")
        if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
            raise DefinitionError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
        self._name, self._provider, self._timeout = name, provider, timeout
        self._window, self._max_output_tokens = window, max_output_tokens
        self._clients = Clients(self._vendor, repr(self), client, base_url, api_key, headers, transport)
        declared = ProviderTools(provider_tools)
        self._options = checked_options(name, options or {}, declared.switches)
        self.provider_tools = declared.described(name, self._options)
        self._requested_terms = requested_terms(self._options)
        if _REGIONAL_HOST.match(self._clients.url):
            self._requested_terms["inference_geo"] = "regional"
        self.terms: Mapping[str, str] = self._requested_terms
        self._format = self._first_format(self._options, self._clients)
        self._provider_entries = declared.entries
        self._tools = lru_cache(maxsize=64)(partial(EncodedTools, strict=strict))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @abstractmethod
    def _first_format(self, options: Json, clients: Clients) -> Format:
        """The form of request that the server is expected to take. `_learn` changes it if the server says otherwise."""

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def provider(self) -> str:
        return self._provider or provider_at(self._clients.url, self.name) or self._vendor

    @cached_property
    def window(self) -> int:
        return self._window or listed_window(self.provider, self.name) or self._default_window

    @property
    def max_output_tokens(self) -> int:
        """The most tokens that one reply may have. A run's budget can lower it for a request."""
        most = 4096 if _SHORT_REPLIES.match(self.name) else 16_384
        return self._max_output_tokens or max(1, min(most, self.window // 4)) + self._format.thinking_tokens

    def complete(self, prompt: Prompt) -> Reply:
        if self._clients.given_is_async:
            return wait_for(self.acomplete(prompt))
        attempt = Attempt(self, self._clients.client(), prompt)
        while attempt.reply is None:
            with attempt.translating_errors(), attempt.request() as create, create() as response:
                if attempt.streamed:
                    for event in response.parse(to=self._clients.sdk.Stream[object]):
                        attempt.add(event)
                attempt.finish(None if attempt.streamed else response.text())
        return attempt.reply

    async def acomplete(self, prompt: Prompt) -> Reply:
        import asyncio

        if self._clients.given and not self._clients.given_is_async:
            if prompt.on_text:
                prompt = replace(prompt, on_text=partial(_on_loop, asyncio.get_running_loop(), prompt.on_text))
            return await on_a_thread(partial(self.complete, prompt))
        attempt = Attempt(self, await self._clients.async_client(lambda: (self.provider, self.window)), prompt)
        while attempt.reply is None:
            with attempt.translating_errors(), attempt.request() as create:
                async with asyncio.timeout(attempt.seconds_left), create() as response:
                    if attempt.streamed:
                        async for event in await response.parse(to=self._clients.sdk.AsyncStream[object]):
                            attempt.add(event)
                    attempt.finish(None if attempt.streamed else await response.text())
        return attempt.reply

    def _learn(self, format: Format, error: ProviderError) -> bool:
        """Takes what a refusal says of the server, for this and every later request. Tells whether to ask again."""
        if (stated := error.window) and stated < self.window and not self._window:
            self.window = stated
            return True
        if (adapted := format.adapted(error)) and self._format is format:  # or another request has got there first
            self._format = adapted
        return adapted is not None

    def _expect_terms_of(self, charge: Charge) -> None:
        """An account's settings can raise the rates unasked, so the next request allows for the terms of the last."""
        billed = {term: value for term, value in charge.terms.items() if value != "flex"}
        terms = billed | self._requested_terms
        # Terms with no known price would stop every later request, even after the settings were put right.
        if terms != self.terms and not price_of(replace(charge, usd=None, terms=terms)).unknown:
            self.terms = terms


def _on_loop(loop: Any, function: Any, text: str) -> None:
    loop.call_soon_threadsafe(function, text)
