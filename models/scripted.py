"""A model that follows a script, for tests and demos."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from ..core.conversation.model import ModelError, Prompt, Proposal, Reply
from ..core.data.plain import plain, readable
from ..core.errors import DefinitionError

CHARS_PER_TOKEN = 4


class Propose(Proposal):
    """A call in a script. Decimals, dates and pydantic models are written as a model would write them."""

    def __init__(self, tool: str, /, **arguments: Any) -> None:
        if not isinstance(tool, str):
            raise DefinitionError(f"Propose takes the name of a tool, not a {type(tool).__name__}.")
        super().__init__(tool, readable(plain(arguments)))


class Scripted:
    """Gives the reply whose place in `script` is the number of replies that the run already holds.

    It keeps no state, so it survives a restart and may serve many runs at once. An item is an answer, a
    `Propose`, a list of them (one turn of parallel calls), a whole `Reply`, a `ModelError` to raise, or a
    function of the `Prompt` that returns one of those. `tokens` fixes what each reply uses in all, and
    `delay` is the seconds that each takes. A `Reply` that states its own token counts keeps them.
    """

    provider = "scripted"
    name = "scripted"

    def __init__(
        self,
        script: Iterable[object],  # not a union, since mypy reads a list of mixed turns as list[object]
        *,
        tokens: int | None = None,
        window: int = 1_000_000,
        delay: float = 0,
    ) -> None:
        if isinstance(script, str) or not isinstance(script, Iterable):
            raise DefinitionError('A script is a list of turns, such as Scripted(["Hello."]).')
        self._script: list[Reply | ModelError | Callable[[Prompt], object]] = [
            item if callable(item) else _parse(item, turn) for turn, item in enumerate(script)
        ]
        self._tokens = tokens
        self._delay = delay
        self.window = window
        self.instant = not delay

    def __repr__(self) -> str:
        return f"Scripted(<{len(self._script)} turns>)"

    def complete(self, prompt: Prompt) -> Reply:
        if self._delay:
            time.sleep(self._wait(prompt))
        return self._reply(prompt)

    async def acomplete(self, prompt: Prompt) -> Reply:
        if self._delay:
            import asyncio

            await asyncio.sleep(self._wait(prompt))
        return self._reply(prompt)

    def _wait(self, prompt: Prompt) -> float:
        return self._delay if prompt.timeout is None else max(0, min(self._delay, prompt.timeout))

    def _reply(self, prompt: Prompt) -> Reply:
        if self._delay and self._wait(prompt) < self._delay:
            raise ModelError("The scripted model timed out.", retryable=True)
        if prompt.turn >= len(self._script):
            raise ModelError(f"The script ran out: the run asked for reply {prompt.turn + 1} of {len(self._script)}.")
        item = self._script[prompt.turn]
        reply = _parse(item(prompt), prompt.turn) if callable(item) else item
        if isinstance(reply, ModelError):
            raise reply.with_traceback(None)
        if prompt.on_text and reply.text:
            first, *rest = reply.text.split(" ")
            for piece in filter(None, [first, *(" " + word for word in rest)]):
                prompt.on_text(piece)
        if reply.input_tokens or reply.output_tokens:
            return reply
        size = len(reply.text) + sum(len(call.tool) + len(call.arguments) for call in reply.calls)
        written = size // CHARS_PER_TOKEN + 1
        read = prompt.tokens
        if self._tokens is not None:
            written = min(written, self._tokens)
            read = self._tokens - written
        counted = Reply(**vars(reply))  # a copy, since other runs share the script
        counted.input_tokens, counted.output_tokens = read, written
        return counted


def _parse(item: object, turn: int) -> Reply | ModelError:
    if isinstance(item, (Reply, ModelError)):
        return item
    if isinstance(item, str):
        return Reply(item)
    if isinstance(item, Proposal):
        return Reply(calls=(item,))
    if isinstance(item, list | tuple) and all(isinstance(call, Proposal) for call in item):
        return Reply(calls=tuple(item))
    raise DefinitionError(
        f"Turn {turn + 1} of the script is {item!r:.80}. "
        "A turn is a string, a Propose, a list of them, a Reply, a ModelError or a function of the prompt."
    )
