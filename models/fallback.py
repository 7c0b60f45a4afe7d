"""A chain of models, in which each stands in for the one before."""

import time
from collections.abc import Iterator
from dataclasses import replace

from ..core.errors import DefinitionError
from ..core.model import Model, ModelError, Prompt, Reply


class Fallback:
    """Asks each model in order until one replies. Every turn starts again from the first.

    Any `ModelError` passes the turn on. A refusal is a reply, and does not.
    """

    def __init__(self, *models: Model) -> None:
        if not models or not all(hasattr(model, "complete") for model in models):
            raise DefinitionError('Fallback takes models, such as Fallback(Anthropic("..."), OpenAI("...")).')
        self.members: tuple[Model, ...] = tuple(
            member for model in models for member in (model.members if isinstance(model, Fallback) else [model])
        )
        self.provider = self.members[0].provider
        self.name = self.members[0].name
        self.instant = all(getattr(member, "instant", False) for member in self.members)

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.members))})"

    @property
    def window(self) -> int:
        """The smallest, so that any member can take over."""
        return min(member.window for member in self.members)

    def complete(self, prompt: Prompt) -> Reply:
        errors: list[ModelError] = []
        for member, share in self._shares(prompt):
            try:
                return self._credited(member, member.complete(share))
            except ModelError as error:
                errors.append(error)
        raise _together(errors)

    async def acomplete(self, prompt: Prompt) -> Reply:
        errors: list[ModelError] = []
        for member, share in self._shares(prompt):
            try:
                return self._credited(member, await member.acomplete(share))
            except ModelError as error:
                errors.append(error)
        raise _together(errors)

    def _shares(self, prompt: Prompt) -> Iterator[tuple[Model, Prompt]]:
        """Each member with a share of the time left, so that one that hangs leaves some for the rest."""
        started = time.monotonic()
        for place, member in enumerate(self.members):
            if place and prompt.on_restart:
                prompt.on_restart()
            if prompt.timeout is None:
                yield member, prompt
            else:
                left = prompt.timeout - (time.monotonic() - started)
                yield member, replace(prompt, timeout=left if member is self.members[-1] else left / 2)

    def _credited(self, member: Model, reply: Reply) -> Reply:
        if member is self.members[0] or reply.answered_by:
            return reply
        return replace(reply, answered_by=(member.provider, member.name))


def _together(errors: list[ModelError]) -> ModelError:
    waits = [error.retry_after or 0 for error in errors if error.retryable]
    message = " ".join(["Every model failed.", *map(str, errors)])
    return ModelError(message, retryable=bool(waits), retry_after=min(waits, default=0) or None)
