"""What the runtime asks of a model, in words that belong to no provider."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..attachment import Attachment
from ..data.value_class import value_class
from ..errors import InterlockError
from ..policy.tool import ToolSpec

_TOKEN_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@value_class
class Proposal:
    """A call as the model wrote it. The runtime gives it an id of its own."""

    tool: str
    arguments: str  # JSON text, which may be malformed
    id: str = ""


@dataclass(eq=False, slots=True)
class Message:
    """One item of a conversation. It never changes once sent, so adapters may keep its wire form in `cache`.

    A `notice` is the runtime speaking, and `recalled` is retrieved text of no authority. Every call of an
    `assistant` message is followed directly by its `result`, in order.
    """

    role: Literal["user", "assistant", "result", "notice", "recalled"]
    text: str
    attachments: Sequence[Attachment] = ()
    calls: Sequence[Proposal] = ()
    native: Mapping[str, Any] | None = None  # `Reply.native`, while it may still be sent back
    call_id: str = ""
    is_error: bool = False
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)


@value_class
class Charge:
    """One line of a provider's bill: what one model used, and on what terms."""

    provider: str
    model: str
    units: Mapping[str, int]  # counts under genai-prices' names, such as "cache_write_1h_tokens"
    terms: Mapping[str, str] = field(default_factory=dict)  # whatever changes the rates, such as {"speed": "fast"}
    usd: float | None = None  # the cost, if the server reported it
    reported_model: str = ""  # the model's name in the response
    provider_tools: Sequence[str] = ()  # the tools that the provider ran on its own side

    @classmethod
    def of(cls, provider: str, model: str, tokens: Sequence[int]) -> "Charge":
        """A charge at standard rates for (input, output, cache read, cache write) tokens."""
        units = dict(zip(_TOKEN_KINDS, tokens, strict=True))
        return cls(provider, model, units | {"input_tokens": max(tokens[0], tokens[2] + tokens[3])})


def tokens_in(charges: Sequence[Charge]) -> tuple[int, int, int, int]:
    """The input, output, cache read and cache write tokens of all the charges."""
    given, written, read, cached = (sum(each.units.get(kind, 0) for each in charges) for kind in _TOKEN_KINDS)
    return given, written, read, cached


@dataclass(eq=False)
class Prompt:
    """One request. `system` and `tools` are the same objects on every turn; `messages` is only to be read."""

    system: tuple[str, ...]  # the application's rules, then its context for this run, if any
    tools: tuple[ToolSpec, ...]
    messages: Sequence[Message]
    turn: int = 0  # how many replies the run already holds
    tokens: int = 0  # an estimate of this request's size
    max_output_tokens: int | None = None  # what the budget leaves; a model applies its own limit if lower
    timeout: float | None = None
    on_text: Callable[[str], None] | None = None  # if set, stream, and call it with text as it arrives
    on_restart: Callable[[], None] | None = None  # call it if the text streamed so far is void
    # For a model with `members`: `max_output_tokens` once these failed attempts are paid for, or 0 if nothing is left.
    output_limit_after: Callable[[Sequence[Charge]], int] | None = None
    is_aside: bool = False  # a node's question outside the conversation, which gets no tools of the provider's
    max_provider_calls: int | None = None  # how often the provider may run its own tools, if the budget limits that


Stop = Literal[
    "finished",  # a whole answer, or whole calls: the only stop on which calls run
    "cut_off",  # out of output tokens
    "overflow",  # the request or reply did not fit the context window
    "paused",  # the provider wants the turn sent back, to go on
    "refused",
    "unusable",  # any other ending
]


@dataclass
class Reply:
    """A model's turn. Cached tokens are part of `input_tokens`, and thinking of `output_tokens`."""

    text: str = ""
    calls: Sequence[Proposal] = ()
    stop: Stop = "finished"
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    native: Mapping[str, Any] | None = None  # plain JSON that only its provider reads, such as thinking
    detail: str = ""  # the provider's words on an unusual stop
    id: str = ""
    answered_by: tuple[str, str] | None = None  # (provider, name), if not the model that was asked
    charges: Sequence[Charge] = ()  # the bill for the tokens above; without one, they are priced at standard rates
    other_charges: Sequence[Charge] = ()  # billed as well, such as the attempts of members that failed


class ModelError(InterlockError):
    """A request failed. The runtime retries it, under the run's deadline, if it is `retryable`.

    `charges` is what the provider billed for it all the same.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        charges: Sequence[Charge] = (),
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.charges = charges


class AttachmentsRejected(ModelError):
    """A request failed, and its attachments may be why. The runtime asks again without them.

    `reason` is told to the model and journaled. `too_large` says that it was the size of the whole request.
    """

    def __init__(self, message: str, reason: str, *, too_large: bool = False, charges: Sequence[Charge] = ()) -> None:
        super().__init__(message, charges=charges)
        self.reason = reason
        self.too_large = too_large


class ThinkingRejected(ModelError):
    """The provider no longer takes the `native` parts of earlier replies. The runtime drops them and asks again."""


class Model(Protocol):
    """Makes one attempt at one reply, or raises `ModelError`. Safe to share between threads and loops.

    Four attributes are optional. `instant = True` marks a model that never waits, which is then called on the
    caller's thread. `members` lists the models that may answer in its place. `terms` holds the `Charge.terms`
    that a dollar cap must allow for before a request is made. `provider_tools` maps the name of each tool that the
    provider may run to a digest of its settings.
    """

    @property
    def provider(self) -> str:
        """The provider's id in genai-prices."""

    @property
    def name(self) -> str:
        """The model's name at its provider, by which its price is found."""

    @property
    def window(self) -> int:
        """How many tokens a request and its reply may hold together."""

    def complete(self, prompt: Prompt) -> Reply:
        """Ask for one reply, and wait for it. Raise `ModelError` if the attempt fails."""

    async def acomplete(self, prompt: Prompt) -> Reply:
        """Do what `complete` does, without blocking the event loop."""
