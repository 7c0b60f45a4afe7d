"""A service that may send events by webhook, and how its requests are told from forgeries."""

import base64
import binascii
import hashlib
import hmac
import re
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import DefinitionError
from ...core.principal import SIGNAL, Principal
from .tokens import check_secret

TOLERANCE_SECONDS = 300  # a signed request that is older than this may be a replay
_ENCODED = "whsec_"


@dataclass(frozen=True)
class Webhook:
    """One service that sends events to `webhooks/NAME`, with `secret` as its bearer token or to sign each request.

    It reaches only the runs of `tenant`, and with `events` sends only those. `translate` is given a body in the
    service's own format, and returns `run_id`, `event`, `event_id` and `payload` in a dict, or None to ignore it.
    """

    name: str
    secret: str = field(repr=False)
    events: Collection[str] | None = None
    tenant: str | None = None
    translate: Callable[[dict[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w-]{1,100}", self.name, re.ASCII)):
            raise DefinitionError(f"A webhook is named by letters, digits, - and _, not by {self.name!r:.60}.")
        check_secret(f"The secret of the webhook {self.name}", self.secret)
        if isinstance(self.events, str):
            raise DefinitionError(f"events takes a collection: write events=[{self.events!r}].")
        if not (self.translate is None or callable(self.translate)):
            raise DefinitionError(f"translate= takes a function of a request's body, not {self.translate!r:.60}.")
        _ = self.principal, self._key  # each checks what it is made from

    @property
    def principal(self) -> Principal:
        """Who the journal names as the sender. It can send events, and can neither decide nor approve."""
        return Principal(f"webhook:{self.name}", {SIGNAL}, self.tenant)

    def is_bearer(self, headers: Mapping[str, str]) -> bool:
        """Whether these headers carry the secret as a bearer token."""
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self.secret.encode())

    def has_signed(self, headers: Mapping[str, str], body: bytes) -> bool:
        """Whether the request has a fresh signature, as the Standard Webhooks specification describes one."""
        message_id, sent_at = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        if not re.fullmatch(r"[0-9]{1,12}", sent_at) or abs(time.time() - int(sent_at)) > TOLERANCE_SECONDS:
            return False
        signed = f"{message_id}.{sent_at}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(self._key, signed, hashlib.sha256))
        return any(
            hmac.compare_digest(each, expected) for each in headers.get("webhook-signature", "").encode().split()
        )

    @property
    def _key(self) -> bytes:
        if not self.secret.startswith(_ENCODED):
            return self.secret.encode()
        try:
            return base64.b64decode(self.secret.removeprefix(_ENCODED), validate=True)
        except binascii.Error:
            raise DefinitionError(f"The secret of the webhook {self.name} must be base64 after {_ENCODED}.") from None
