"""A model behind a provider's SDK: keys, clients and one attempt at a reply.

Requests go through the SDKs' `client.post` as ready bytes. Their typed methods would walk and copy the whole
history on every turn.
"""

import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, ClassVar, TypedDict
from urllib.parse import urlsplit

from ..core.conversation.model import AttachmentsRejected, Charge, ModelError, Prompt, Reply, tokens_in
from ..core.conversation.prices import listed_window, price_of
from ..core.data.plain import shorten
from ..core.errors import DefinitionError
from ..core.policy.tool import ToolSpec
from .billing import requested_terms
from .failures import ProviderError
from .offered_tools import OfferedTools
from .options import checked_options
from .wire import ErrorInResponse, Format, Json, decode, encode, instructions

CONNECT_SECONDS = 10
_SHORT_REPLIES = re.compile(r"gpt-3\.5|gpt-4(-|$)|claude-3-(?!7)")  # these refuse a limit above 4,096
_REGIONAL_HOST = re.compile(r"https://\w+\.api\.openai\.com(?![\w.-])")
_WRONG_SHAPE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Settings(TypedDict, total=False):
    """The keyword arguments that every hosted model takes."""

    window: int | None
    max_output_tokens: int | None
    timeout: float
    strict: bool
    options: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    provider: str | None
    transport: Any


class Hosted(ABC):
    """The base of `Anthropic` and `OpenAI`. Nothing is imported or connected until the first request."""

    _vendor: ClassVar[str]
    _host: ClassVar[str]
    _default_window: ClassVar[int]

    def __init__(
        self,
        format: Format,
        base_url: str | None,
        api_key: str | None,
        *,
        window: int | None = None,
        max_output_tokens: int | None = None,
        timeout: float = 600,
        strict: bool = True,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        provider: str | None = None,
        transport: Any = None,
    ) -> None:
        if not isinstance(format.model, str) or not format.model.strip():
            raise DefinitionError(f"{type(self).__name__} needs the name of a model.")
        for setting, value in {"window": window, "max_output_tokens": max_output_tokens}.items():
            if value is not None and not (type(value) is int and value > 0):
                raise DefinitionError(f"{setting} must be a whole number above zero, not {value!r}.")
        if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
            raise DefinitionError(f"timeout must be a number of seconds above zero, not {timeout!r}.")
        self.provider = provider or self._vendor
        self._format = format
        self._base_url = base_url
        self._third_party = base_url is not None and _origin(base_url) != f"https://{self._host}"
        self._api_key = api_key
        self._window = window
        self._max_output_tokens = max_output_tokens
        self._timeout = timeout
        self._options = checked_options(format.model, options or {})
        self._requested_terms = requested_terms(self._options)
        if _REGIONAL_HOST.match(str(base_url or os.environ.get(f"{self._vendor.upper()}_BASE_URL"))):
            self._requested_terms["inference_geo"] = "regional"
        self.terms: Mapping[str, str] = self._requested_terms
        self._headers = dict(headers or {})
        self._transport = transport
        self._tools = lru_cache(maxsize=64)(lambda specs: _EncodedTools(specs, format, strict))
        self._clients: dict[int, Any] = {}
        self._async_clients: dict[Any, tuple[Any, AsyncIterator[None]]] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @property
    def name(self) -> str:
        return self._format.model

    @cached_property
    def window(self) -> int:
        return self._window or listed_window(self.provider, self.name) or self._default_window

    @cached_property
    def max_output_tokens(self) -> int:
        most = 4096 if _SHORT_REPLIES.match(self.name) else 16_384
        return self._max_output_tokens or max(1, min(most, self.window // 4))

    def complete(self, prompt: Prompt) -> Reply:
        client = self._client()
        with (attempt := _Attempt(self, client, prompt)).translating_errors():
            if prompt.on_text is None:
                return attempt.reply(attempt.post(self._sdk.Stream))
            with attempt.post(self._sdk.Stream) as stream:
                for event in stream:
                    attempt.add(event)
            return attempt.reply()
        return attempt.reply_from_error

    async def acomplete(self, prompt: Prompt) -> Reply:
        import asyncio

        client = await self._async_client()
        with (attempt := _Attempt(self, client, prompt)).translating_errors():
            async with asyncio.timeout(attempt.seconds):
                if prompt.on_text is None:
                    return attempt.reply(await attempt.post(self._sdk.AsyncStream))
                async with await attempt.post(self._sdk.AsyncStream) as stream:
                    async for event in stream:
                        attempt.add(event)
                return attempt.reply()
        return attempt.reply_from_error

    def _expect_terms_of(self, charge: Charge) -> None:
        """An account's settings can raise the rates unasked, so the next request allows for the terms of the last."""
        billed = {term: value for term, value in charge.terms.items() if value != "flex"}
        terms = billed | self._requested_terms
        # Terms with no known price would stop every later request, even after the settings were put right.
        if terms != self.terms and not price_of(replace(charge, usd=None, terms=terms)).unknown:
            self.terms = terms

    @abstractmethod
    def _import(self) -> ModuleType: ...

    @abstractmethod
    def _new_client(self, asynchronous: bool, **settings: Any) -> Any: ...

    @cached_property
    def _sdk(self) -> ModuleType:
        return self._import()

    def _key(self) -> str:
        variable = f"{self._vendor.upper()}_API_KEY"
        key = (self._api_key or ("none" if self._third_party else os.environ.get(variable, ""))).strip()
        if not key:
            raise ModelError(f"{self!r} has no API key. Set {variable}, or pass api_key=.")
        if not (key.isascii() and key.isprintable()):
            raise ModelError(f"The API key of {self!r} holds a character that no key has. Copy it again.")
        return key

    def _connect(self, asynchronous: bool) -> Any:
        key, sdk = self._key(), self._sdk
        headers: dict[str, Any] = {}
        if self._third_party:
            # The SDKs add these from the environment, where they were meant for the provider alone.
            lines = os.environ.get(f"{self._vendor.upper()}_CUSTOM_HEADERS", "").splitlines()
            names = [line.partition(":")[0].strip() for line in lines if ":" in line]
            for name in (*names, "OpenAI-Organization", "OpenAI-Project"):
                headers[name] = f"Bearer {key}" if name.lower() == "authorization" else sdk.Omit()
        http = sdk.DefaultAsyncHttpxClient if asynchronous else sdk.DefaultHttpxClient
        return self._new_client(
            asynchronous,
            api_key=key,
            base_url=self._base_url,
            max_retries=0,  # the runtime retries, under the run's deadline
            default_headers=headers | self._headers,
            http_client=http(transport=self._transport) if self._transport else None,
        )

    def _client(self) -> Any:
        # A forked worker that shared its parent's connections could read another run's reply.
        process = os.getpid()
        return self._clients.get(process) or self._clients.setdefault(process, self._connect(False))

    async def _async_client(self) -> Any:
        """The client of the running loop, since a connection belongs to the loop that opened it."""
        import asyncio

        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            await asyncio.to_thread(lambda: (self._key(), self._sdk, self.max_output_tokens))  # slow imports
        if loop not in self._async_clients:
            for other in list(self._async_clients):
                if other.is_closed():
                    self._async_clients.pop(other, None)
            client = self._connect(True)
            self._async_clients[loop] = client, (closer := _close_with_loop(client))
            await anext(closer)
        return self._async_clients[loop][0]


async def _close_with_loop(client: Any) -> AsyncIterator[None]:
    """Closes the client at shutdown. An event loop has no hook for that, but it finishes open generators."""
    try:
        yield
    finally:
        await client.close()


def _origin(url: str) -> str:
    """A URL without the password, path and query that may hold a secret."""
    try:
        parts = urlsplit(str(url))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
    except ValueError:
        pass
    raise DefinitionError("base_url must be an http or https URL, such as http://127.0.0.1:8080.")


class _EncodedTools:
    """Holds a prompt's tools as JSON, and remembers if the provider has refused them in strict mode."""

    def __init__(self, specs: Sequence[ToolSpec], format: Format, strict: bool) -> None:
        self._specs, self._format = specs, format
        self.build(strict)

    def build(self, strict: bool) -> None:
        self.offered = OfferedTools(self._specs, self._format.strict_limits if strict else None)
        offered = [self._format.tool(*tool) for tool in self.offered.definitions]
        self.field = b'"tools":%b,' % encode(offered) if offered else b""


class _Attempt:
    """Builds one request and reads its reply. `Hosted` does the waiting, so sync and async code share this."""

    reply_from_error: Reply  # set when the provider reports an overflow or a refusal as an error

    def __init__(self, model: Hosted, client: Any, prompt: Prompt) -> None:
        self._model, self._client, self._prompt = model, client, prompt
        self._format = model._format
        self._tools = model._tools(tuple(prompt.tools))
        self._strict = self._tools.offered.strict
        self._reader = self._format.stream_reader()
        self._size = 0  # of the request, in bytes
        self._body: Json | None = None  # of a response that was not streamed
        self.seconds = model._timeout if prompt.timeout is None else min(model._timeout, prompt.timeout)
        self._deadline = time.monotonic() + self.seconds

    def post(self, stream_class: Any) -> Any:
        import httpx2

        if self.seconds <= 0:
            raise TimeoutError
        model, prompt, streamed = self._model, self._prompt, self._prompt.on_text is not None
        limit = model.max_output_tokens
        if prompt.max_output_tokens is not None:
            limit = max(1, min(limit, prompt.max_output_tokens))
        fields = {"model": model.name, "stream": streamed}
        ours = self._format.fields(instructions(prompt.system), limit, streamed)
        fields |= ours | model._options
        if "stream_options" in ours:  # without it, a stream reports no tokens
            fields["stream_options"] = (model._options.get("stream_options") or {}) | ours["stream_options"]
        conversation = self._format.conversation(prompt, self._tools.offered)
        content = b"".join([encode(fields)[:-1], b",", self._tools.field, *conversation, b"}"])
        self._size = len(content)
        if self._size > (most := self._format.max_request_bytes):  # a server may hang up on it, and give no reason
            raise ErrorInResponse({"type": "request_too_large", "message": f"The limit is {most / 1e6:.0f} MB"})
        return self._client.post(
            self._format.path,
            content=content,
            cast_to=object if streamed else httpx2.Response,
            stream=streamed,
            stream_cls=stream_class[object],
            options={"timeout": httpx2.Timeout(self.seconds, connect=min(self.seconds, CONNECT_SECONDS))},
        )

    def add(self, event: Any) -> None:
        if time.monotonic() > self._deadline:  # the SDK's timeout starts again with each event
            raise TimeoutError
        with self._reading():
            text = self._reader.add(event)
        if text and isinstance(text, str) and self._prompt.on_text:
            self._prompt.on_text(text)

    def reply(self, response: Any = None) -> Reply:
        with self._reading():
            if response is not None:
                self._body = decode(response.text)
            body = self._reader.body() if response is None else self._body
            if body is None:
                raise self._error("ended its stream before the reply was whole", retryable=True)
            if body.get("error"):
                raise ErrorInResponse(body["error"])
            reply = self._format.reply(body, self._tools.offered)
            written = "".join([reply.text, *(call.arguments for call in reply.calls), self._format.thinking(reply)])
            own, others = self._charges(body, written, whole=True)
        self._model._expect_terms_of(own[0])
        if reply.stop not in ("finished", "cut_off", "overflow"):
            reply = replace(reply, calls=())
        if reply.stop not in ("finished", "paused"):  # half a thought would be refused if it were sent back
            reply = replace(reply, native=None)
        given, output, read, cached = tokens_in(own)
        return replace(
            reply,
            input_tokens=given,
            output_tokens=output,
            cache_read_tokens=read,
            cache_write_tokens=cached,
            charges=tuple(own),
            other_charges=tuple(others),
        )

    def _charges(self, body: Json, written: str, whole: bool) -> tuple[list[Charge], list[Charge]]:
        """What a response bills. Counts that it lacks are estimated, so that budgets hold on any server."""
        model = self._model
        own, others = self._format.charges(body, Charge(model.provider, model.name, {}, model._requested_terms))
        given, output, _, _ = tokens_in(own)
        units = dict(own[0].units)
        if not given:
            units["input_tokens"] = self._prompt.tokens
        if (not output and (written or not given)) or (written and not whole):
            estimate = len(written.encode(errors="replace")) // 4 + 1
            units["output_tokens"] = units.get("output_tokens", 0) + max(0, estimate - output)
        return [replace(own[0], units=units), *own[1:]], others

    def _charges_so_far(self) -> list[Charge]:
        """What a failed attempt was billed: the usage that it reported, or an estimate once a stream had begun."""
        with suppress(*_WRONG_SHAPE):
            body, written = self._reader.partial() if self._body is None else (self._body, "")
            if body and (self._body is None or body.get("usage")):
                own, others = self._charges(body, written, whole=False)
                return own + others
        return []

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turns a response of the wrong shape into a `ModelError`. The SDKs do not validate responses."""
        try:
            yield
        except _WRONG_SHAPE:
            raise self._malformed() from None

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turns the SDK's errors into `ModelError`. Their cause is dropped, since it holds the request and its key."""
        import httpx2

        sdk = self._model._sdk
        try:
            yield
        except (TimeoutError, sdk.APITimeoutError, httpx2.TimeoutException):
            raise self._error(f"timed out (the limit was {self.seconds:.3g} s)", retryable=True) from None
        except (sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = str(error.__cause__ or error) or "no reason given"
            raise self._error(f"lost or refused the connection: {cause}", retryable=True) from None
        except sdk.APIStatusError as error:
            self._handle(ProviderError.read(error.body, error.status_code, error.response.headers))
        except sdk.APIError as error:
            self._handle(ProviderError.read(error.body or error.message, 200, {}))
        except ErrorInResponse as failure:
            self._handle(ProviderError.read(failure.error, 200, {}))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            raise self._malformed() from None

    def _handle(self, reported: ProviderError) -> None:
        detail = self._without_secrets(str(reported))
        if reported.too_large:
            detail = f"The request is too large, at {self._size / 1e6:.1f} MB once encoded. {detail}"
        has_files = any(message.attachments for message in self._prompt.messages)
        if reported.stop and not (has_files and reported.too_large):
            self.reply_from_error = Reply(stop=reported.stop, detail=detail, other_charges=self._charges_so_far())
        elif self._strict and reported.about_strict_mode:
            # Strict mode has limits that are not published, and the runtime validates every call anyway.
            self._tools.build(strict=False)
            raise self._error(f"refused strict tools: {reported}", retryable=True, retry_after=0) from None
        elif has_files and reported.may_be_about_attachments:
            error = self._error(f"answered with an error: {detail}", retryable=False)
            reason = f"the provider rejected the request that held it. {detail}"
            raise AttachmentsRejected(str(error), reason, too_large=reported.too_large, charges=error.charges) from None
        else:
            keyless = reported.status == 401 and self._model._third_party and not self._model._api_key
            hint = ". A key in the environment is not sent to another base_url: pass api_key=" * keyless
            retry_after = reported.retry_after if reported.status != 200 else None
            message = f"answered with an error: {detail}{hint}"
            raise self._error(message, retryable=reported.retryable, retry_after=retry_after) from None

    def _malformed(self) -> ModelError:
        return self._error(f"sent something that is not a reply of {self._format.path}", retryable=True)

    def _error(self, what: str, *, retryable: bool, retry_after: float | None = None) -> ModelError:
        message = f"{self._model!r} at {_origin(self._client.base_url)} {self._without_secrets(what, 1000)}."
        return ModelError(message, retryable=retryable, retry_after=retry_after, charges=self._charges_so_far())

    def _without_secrets(self, text: str, limit: int = 600) -> str:
        """Shortens a server's message to one line, and hides the key and headers that some servers repeat."""
        for secret in (self._client.api_key, *self._model._headers.values()):
            if len(secret) >= 8:  # anything shorter is a placeholder, and may be part of a word
                text = text.replace(secret, "[hidden]")
        return shorten(" ".join(text[: 10 * limit].split()), limit)
