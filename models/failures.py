"""What a provider's error means for a run: try again, give up, shrink the request, or take a refusal."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from ..core.conversation.model import Stop

_TRANSIENT = {"api_error", "overloaded_error", "rate_limit_error", "rate_limit_exceeded", "server_error"}
_FINAL = {"authentication_error", "billing_error", "invalid_prompt", "invalid_request_error"}
_FINAL |= {"image_content_policy_violation", "invalid_image", "not_found_error", "permission_error"}
_OVERFLOW = {"context_length_exceeded", "exceed_context_size_error"}
_REFUSED = {"bio_policy", "content_filter", "content_policy_violation", "misalignment_policy_violation"}

# These have no code of their own. If the wording changes, the run fails with the provider's message.
_TOO_LONG = re.compile(r"prompt is too long|maximum context length|exceeds? (the )?context", re.IGNORECASE)
_ABOUT_FILES = re.compile(r"image|\bpdf|document|\bfile|media|vision|modal", re.IGNORECASE)
_ABOUT_THINKING = r"signature.{0,40}thinking|thinking.{0,40}(signature|modified)|thought.signature|encrypted.content"
_UNKNOWN_FIELD = r"extra.(inputs|forbidden)|unknown|unrecognized|unsupported|not supported"
_WINDOW = re.compile(r"(?:maximum context length is|max_model_len=(?:max_total_tokens=)?) ?(\d{3,9})")  # vLLM's words


@dataclass(frozen=True)
class ProviderError:
    """An error as a provider reported it. The status is 200 if it came inside a reply or a stream."""

    status: int
    message: str
    codes: tuple[str, ...]
    headers: Mapping[str, str]

    @classmethod
    def read(cls, body: object, status: int, headers: Mapping[str, str]) -> "ProviderError":
        body = body[0] if isinstance(body, list) and body else body  # as Gemini sends it
        error = (body.get("error") or body) if isinstance(body, dict) else body
        if not isinstance(error, dict):
            return cls(status, str(error or "no reason given"), (), headers)
        details = error.get("details")
        detail = details.get("error_code") if isinstance(details, dict) else None
        codes = [str(code) for code in (error.get("type"), error.get("code"), detail) if code]
        metadata = error.get("metadata")  # where OpenRouter puts the words of the provider behind it
        upstream = f": {metadata['raw']}" if isinstance(metadata, dict) and metadata.get("raw") else ""
        return cls(status, f"{error.get('message') or error}{upstream}", tuple(dict.fromkeys(codes)), headers)

    def __str__(self) -> str:
        labels = [f"HTTP {self.status}", *self.codes] if self.status != 200 else self.codes
        return f"{self.message} ({', '.join(labels)})" if labels else self.message

    @property
    def stop(self) -> Stop | None:
        """The stop reason, if the error only says that the request was too long or was refused."""
        too_long = self.status == 400 and _TOO_LONG.search(self.message)
        if too_long or self.too_large or _OVERFLOW.intersection(self.codes):
            return "overflow"
        return "refused" if _REFUSED.intersection(self.codes) else None

    @property
    def too_large(self) -> bool:
        """Whether the request had too many bytes, however few its tokens."""
        return self.status == 413 or "request_too_large" in self.codes

    @property
    def may_be_about_attachments(self) -> bool:
        """Servers have no common code for this. A wrong guess costs a few more requests, and loses nothing."""
        named = self.status in (200, 404, 500) and _ABOUT_FILES.search(str(self))
        return self.too_large or self.status in (400, 415, 422) or bool(named)

    @property
    def window(self) -> int | None:
        """The size of the model's window, if the error states it."""
        stated = self.status == 400 and _WINDOW.search(self.message)
        return int(stated[1]) if stated else None

    def says(self, pattern: str) -> bool:
        """Whether the request was refused as invalid, in words that match."""
        return self.status in (400, 422) and bool(re.search(pattern, self.message, re.IGNORECASE))

    def refuses_field(self, name: str) -> bool:
        return self.says(_UNKNOWN_FIELD) and self.says(rf"""["'`]{name}\\?["'`]|\b{name}: |: {name}\b""")

    @property
    def about_thinking(self) -> bool:
        return self.says(_ABOUT_THINKING)

    @property
    def about_strict_mode(self) -> bool:
        return self.says("strict|grammar|schema")

    @property
    def retryable(self) -> bool:
        if any(code == "insufficient_quota" or code.endswith("spend_limit_reached") for code in self.codes):
            return False
        if self.status == 200:
            return bool(_TRANSIENT.intersection(self.codes)) or not _FINAL.intersection(self.codes)
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        return self.status in (408, 409, 429) or self.status >= 500

    @property
    def retry_after(self) -> float | None:
        for header, seconds in (
            ("retry-after-ms", lambda value: float(value) / 1000),
            ("retry-after", float),
            ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
        ):
            with suppress(KeyError, ValueError, OverflowError):
                if math.isfinite(wait := seconds(self.headers[header])):
                    return max(0.0, float(wait))
        return None
