"""Announcing a run's waits by webhook: a message that Slack accepts, signed as Standard Webhooks describes."""

import base64
import hmac
import json
import math
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from ..core.calls.invoking import CALLBACK_TIMEOUT
from ..core.data.plain import digest, plain, readable, shorten
from ..core.data.visible import visible
from ..core.errors import DefinitionError, InterlockError
from ..core.runs.run import Run
from ..core.runs.waits import Approval, OpenWait, UnsettledWrite

MAX_WAITS = 20  # in one message. Slack takes 50 blocks.
_MAX_TEXT = 3000  # Slack's limit for the text of a block
_MIN_KEY_BYTES = 24
_HEADINGS = {
    "question": "The agent has asked a question.",
    "escalation": "The agent has handed the run to a person.",
    "budget": "The run has used up its budget.",
    "hold": "A write is on hold.",
}


class NotDelivered(InterlockError):
    """The receiver did not take a message. The text never holds its address, which may itself be a secret."""


@dataclass(frozen=True)
class Notifier:
    """For `on_wait=`. It posts one signed message to `url`, which lists what a run waits for and links to `inbox`.

    `secret` is `whsec_` and a key in base64, or a list of those while one replaces another. With `scopes`, only the
    waits for those scopes are announced. Nothing that a user, a model or a tool wrote is sent without `arguments`.
    """

    url: str = field(repr=False)
    _: KW_ONLY
    secret: str | Sequence[str] = field(repr=False)
    inbox: str
    scopes: Collection[str | None] | None = None
    arguments: bool = False
    timeout: float = 10.0

    def __post_init__(self) -> None:
        for name in ("url", "inbox"):
            if not _is_address(getattr(self, name)):
                raise DefinitionError(
                    f"A Notifier's {name} must be an http or https address, with no spaces, user name or password."
                )
        if re.search(r"[?#<>|]", self.inbox) or len(self.inbox) > 500:
            raise DefinitionError("inbox= takes the address of the inbox's first page, with no query or fragment.")
        if isinstance(self.scopes, str):
            raise DefinitionError(f"scopes takes a collection: write scopes={{{self.scopes!r}}}.")
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < CALLBACK_TIMEOUT):
            raise DefinitionError(f"timeout= takes a number of seconds, above 0 and below {CALLBACK_TIMEOUT:.0f}.")
        self._keys()

    def __call__(self, run: Run) -> None:
        """Post what the run waits for. It raises `NotDelivered` unless the receiver answers with a 2xx status."""
        waits = [it for it in run.waits if it.needs_person and (self.scopes is None or it.scope in self.scopes)]
        if not waits:
            return
        # No wait's id is used again in a run, and no nonce in another. An escalated approval has a new scope.
        message_id = "msg_" + digest(run.state.origin.nonce, run.id, [[it.id, it.scope] for it in waits])
        body, sent_at = json.dumps(self._message(run, waits)).encode(), math.floor(time.time())
        signatures = (hmac.digest(key, f"{message_id}.{sent_at}.".encode() + body, "sha256") for key in self._keys())
        headers = {
            "content-type": "application/json",
            "user-agent": "interlock",
            "webhook-id": message_id,
            "webhook-timestamp": str(sent_at),
            "webhook-signature": " ".join(f"v1,{base64.b64encode(each).decode()}" for each in signatures),
        }
        if fault := self._post(Request(self.url, body, headers)):
            raise NotDelivered(f"The webhook's receiver {fault}.")

    def _keys(self) -> list[bytes]:
        secrets = self.secret if isinstance(self.secret, list | tuple) else [self.secret]
        keys = [_key_of(each) for each in secrets]
        if min(map(len, keys), default=0) < _MIN_KEY_BYTES:
            raise DefinitionError(
                f"secret= takes whsec_ and then a key of at least {_MIN_KEY_BYTES} bytes in base64. "
                'Make one with: echo "whsec_$(openssl rand -base64 32)"'
            )
        return keys

    def _message(self, run: Run, waits: Sequence[OpenWait]) -> dict[str, Any]:
        """Only the link is markup. Slack reads no mention, link or emoji in `plain_text`."""
        agent, shown = run.state.agent.name, waits[:MAX_WAITS]
        page = f"{self.inbox.rstrip('/')}/run"
        url = f"{page}?id={quote(run.id, safe='')}"
        link = f"<{_escaped(url)}|Open it in the inbox>"
        if len(link) > _MAX_TEXT:
            link = f"<{_escaped(self.inbox)}|Open the inbox>"
        whose = f" for {run.principal.id}" if self.arguments else ""
        blocks = [_section(f"{agent} needs a person in run {run.id}{whose}.")]
        blocks += [_section(*_lines(each, self.arguments)) for each in shown]
        if more := len(waits) - len(shown):
            blocks.append(_section(f"And {more:,} more."))
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link, "verbatim": True}})
        about = {"agent": agent, "run": run.id, "tenant": run.principal.tenant, "url": url, "count": len(waits)}
        return {
            "text": f"A run needs a person. {link}",
            "blocks": blocks,
            "unfurl_links": False,
            "unfurl_media": False,
            "metadata": {
                "event_type": "run_waiting",
                "event_payload": _given(**about, waits=[_fields(each, self.arguments) for each in shown]),
            },
        }

    def _post(self, request: Request) -> str | None:
        """Send it, and say what went wrong. An error's own words may quote the address, so they are left out."""
        try:
            # httpx would log the address of each request.
            with build_opener(_NoRedirects).open(request, timeout=self.timeout):
                return None
        except HTTPError as refusal:
            code = ""
            with refusal, suppress(OSError, HTTPException):
                code = refusal.read(41).decode("latin-1")
            is_slacks = re.fullmatch(r"[a-z]+(_[a-z]+)+", code) and code not in self.url  # such as channel_not_found
            return f"answered {refusal.status}" + (f" ({code})" if is_slacks else "")
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, TimeoutError):
                return f"did not answer in {self.timeout:g} seconds"
            return f"could not be reached ({type(cause).__name__})"


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would be followed without the message, and then pass for a delivery."""

    def redirect_request(self, *_: Any) -> None:
        return None


def _is_address(url: object) -> bool:
    if isinstance(url, str) and re.fullmatch(r"[!-~]+", url):
        with suppress(ValueError):
            parts = urlsplit(url)
            return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0) and (
                "@" not in parts.netloc
            )
    return False


def _key_of(secret: object) -> bytes:
    if isinstance(secret, str) and secret.startswith("whsec_"):
        with suppress(ValueError):
            return base64.b64decode(secret.removeprefix("whsec_").strip(), validate=True)
    return b""


def _lines(wait: OpenWait, with_arguments: bool) -> list[str]:
    """A wait's own text quotes values, so it is as private as the arguments."""
    call = wait.call
    if isinstance(call, Approval):
        people = f"approval by {call.people_left} people" if call.people_left > 1 else "approval"
        late = f" Nobody with the scope {call.escalated_from} answered in time." if call.escalated_from else ""
        heading = f"{call.tool} needs {people}.{late}"
    elif isinstance(call, UnsettledWrite):
        heading = f"It is not known whether {call.tool} happened."
    else:
        heading = _HEADINGS.get(wait.kind, f"The run waits for {wait.kind}.")
    lines = [heading, f"For: anyone with the scope {wait.scope}" if wait.scope else "For: the run's own user"]
    if wait.deadline is not None:
        lines.append(f"Until: {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime(wait.deadline))}")
    if with_arguments:
        lines += [f"Why: {shorten(wait.text, 500)}"] if wait.text else []
        lines += [f"Arguments: {readable(plain(call.arguments))}"] if call else []
    return lines


def _fields(wait: OpenWait, with_arguments: bool) -> dict[str, Any]:
    """A wait for a program to read. It is flat, since Slack's metadata does not nest further."""
    call = wait.call
    arguments = json.dumps(plain(call.arguments)) if call and with_arguments else ""
    return _given(
        id=wait.id,
        kind=wait.kind,
        scope=wait.scope,
        tool=call and call.tool,
        deadline=wait.deadline,
        arguments=arguments if 0 < len(arguments) <= _MAX_TEXT else None,
    )


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _section(*lines: str) -> dict[str, Any]:
    text = _escaped("\n".join(visible(line, keep="") for line in lines))
    if len(text) > _MAX_TEXT:
        text = re.sub(r"&[a-z]*$", "", text[: _MAX_TEXT - 1]) + "…"
    return {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
