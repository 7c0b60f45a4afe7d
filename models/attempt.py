"""One attempt at a reply: its request, the reading of its response, and what its errors mean."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ..core.conversation.model import (
    AttachmentsRejected,
    Charge,
    ModelError,
    Prompt,
    Reply,
    ThinkingRejected,
    tokens_in,
)
from ..core.data.plain import shorten
from ..core.errors import InterlockError
from ..core.policy.tool import ToolSpec
from .clients import origin
from .failures import ProviderError
from .offered_tools import OfferedTools
from .ready_body import ready_body
from .wire import ErrorInResponse, Format, Json, decode, encode

if TYPE_CHECKING:
    from .hosted import Hosted

CONNECT_SECONDS = 10
_WRONG_SHAPE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class EncodedTools:
    """Holds a prompt's tools as JSON, and remembers if the provider has refused them in strict mode."""

    def __init__(self, specs: Sequence[ToolSpec], format: Format, strict: bool) -> None:
        self._specs, self._format = specs, format
        self.build(strict)

    def build(self, strict: bool) -> None:
        offered = OfferedTools(self._specs, self._format.strict_limits if strict else None)
        self.current = offered, [encode(self._format.tool(*tool)) for tool in offered.definitions]


class Attempt:
    """Builds one request and reads its response. It never waits, so `Hosted` uses it for sync and async code alike.

    If an error shows what the server wants instead, `reply` stays None, and the request is made again in that form.
    """

    def __init__(self, model: "Hosted", client: Any, prompt: Prompt) -> None:
        self._model, self._client, self._prompt = model, client, prompt
        self.reply: Reply | None = None
        self._seconds = model._timeout if prompt.timeout is None else min(model._timeout, prompt.timeout)
        self._deadline = time.monotonic() + self._seconds

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @contextmanager
    def request(self) -> Iterator[Callable[[], Any]]:
        """Gives the SDK's call, ready to be made."""
        import httpx2

        model, prompt = self._model, self._prompt
        self._format = format = model._format
        self._tools = model._tools(tuple(prompt.tools), format)
        self._offered, offered = self._tools.current
        if model._provider_entries and not prompt.is_aside:
            offered = [*offered, *map(encode, format.provider_tools(model._provider_entries, prompt))]
        tools = b'"tools":[%b],' % b",".join(offered) if offered else b""
        self._reader = format.stream_reader()
        self._body: Json | None = None  # of a response that was not streamed
        if (seconds := self.seconds_left) <= 0:
            raise TimeoutError
        limit = model.max_output_tokens
        if prompt.max_output_tokens is not None:
            limit = max(1, min(limit, prompt.max_output_tokens))
        wanted = prompt.on_text is not None or limit > format.longest_unstreamed
        self.streamed = wanted and "stream" not in format.options
        fields = format.request(prompt, limit, self.streamed)
        head = encode(fields)[:-1] + b"," * bool(fields)
        content = b"".join([head, tools, *format.conversation(prompt, self._offered), b"}"])
        self._size = len(content)
        if self._size > (most := format.max_request_bytes):  # a server may hang up on it, and give no reason
            raise ErrorInResponse({"type": "request_too_large", "message": f"The limit is {most / 1e6:.0f} MB"})

        silence = min(seconds, format.longest_silence) if self.streamed else seconds
        timeout = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS), read=silence)
        required = {"model": model.name, "stream": self.streamed, **format.required(limit)}
        create = partial(format.create(self._client), **required, timeout=timeout)
        if model._clients.given:  # it may sign the body, route by it or show it to middleware, so it gets it as data
            left_out = dict.fromkeys(required, model._clients.sdk.omit)
            yield partial(create, extra_body=left_out | json.loads(content))
        else:
            with ready_body(content):
                yield create

    def add(self, event: Any) -> None:
        if self.seconds_left < 0:  # the SDK's timeout starts again with each event
            raise TimeoutError
        with self._reading():
            text = self._reader.add(event)
        if text and isinstance(text, str) and self._prompt.on_text:
            self._prompt.on_text(text)

    def finish(self, response: str | None) -> None:
        """Reads the reply from the text of a response, or else from the events that were added."""
        with self._reading():
            if response is not None:
                self._body = decode(response)
            body = self._reader.body() if response is None else self._body
            if body is None:
                raise self._error("ended its stream before the reply was whole", retryable=True)
            if body.get("error"):
                raise ErrorInResponse(body["error"])
            reply = self._format.with_usable_ids(self._format.reply(body, self._offered), self._prompt)
            written = "".join([reply.text, *(call.arguments for call in reply.calls), self._format.thinking(reply)])
            own, others = self._charges(body, written, whole=True)
        self._model._expect_terms_of(own[0])
        if reply.stop not in ("finished", "cut_off", "overflow"):
            reply = replace(reply, calls=())
        if reply.stop not in ("finished", "paused"):  # half a thought would be refused if it were sent back
            reply = replace(reply, native=None)
        given, output, read, cached = tokens_in(own)
        if reply.text and self._prompt.on_text and not self.streamed:
            self._prompt.on_text(reply.text)
        self.reply = replace(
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

        sdk = self._model._clients.sdk
        try:
            yield
        except (TimeoutError, sdk.APITimeoutError, httpx2.TimeoutException):
            raise self._error(f"timed out (the limit was {self._seconds:.3g} s)", retryable=True) from None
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
        except Exception as error:
            if isinstance(error, InterlockError) or not self._model._clients.given:
                raise
            # Such a client raises whatever its source of credentials does.
            raise self._error(f"could not send: {type(error).__name__}: {error}", retryable=False) from None

    def _handle(self, reported: ProviderError) -> None:
        detail = self._without_secrets(str(reported))
        if reported.too_large:
            detail = f"The request is too large, at {self._size / 1e6:.1f} MB once encoded. {detail}"
        message, sent = f"answered with an error: {detail}", self._prompt.messages
        has_files = any(each.attachments for each in sent)
        if self._model._learn(self._format, reported):
            return
        if reported.stop and not (has_files and reported.too_large):
            self.reply = Reply(stop=reported.stop, detail=detail, other_charges=self._charges_so_far())
        elif reported.about_thinking and any(map(self._format.native_items, sent)):
            raise ThinkingRejected(str(self._error(message, retryable=False))) from None
        elif self._offered.strict and reported.about_strict_mode:
            # Strict mode has limits that are not published, and the runtime validates every call anyway.
            self._tools.build(strict=False)
        elif has_files and reported.may_be_about_attachments:
            error = self._error(message, retryable=False)
            reason = f"the provider rejected the request that held it. {detail}"
            raise AttachmentsRejected(str(error), reason, too_large=reported.too_large, charges=error.charges) from None
        else:
            if reported.status == 401 and self._model._clients.lacks_key:
                message += ". A key in the environment is not sent to another base_url: pass api_key="
            retry_after = reported.retry_after if reported.status != 200 else None
            message += f". It asks for a wait of {retry_after:,.0f} s" if retry_after and retry_after >= 1 else ""
            raise self._error(message, retryable=reported.retryable, retry_after=retry_after) from None

    def _malformed(self) -> ModelError:
        return self._error(f"sent something that is not a reply of {self._format.path}", retryable=True)

    def _error(self, what: str, *, retryable: bool, retry_after: float | None = None) -> ModelError:
        message = f"{self._model!r} at {origin(self._client.base_url)} {self._without_secrets(what, 1000)}."
        return ModelError(message, retryable=retryable, retry_after=retry_after, charges=self._charges_so_far())

    def _without_secrets(self, text: str, limit: int = 600) -> str:
        """Shortens a server's message to one line, and hides the key and headers that some servers repeat."""
        for secret in self._model._clients.secrets(self._client):
            text = text.replace(secret, "[hidden]")
        return shorten(" ".join(text[: 10 * limit].split()), limit)
