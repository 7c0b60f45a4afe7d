"""A chain of models, in which each is asked if the one before fails."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..core.conversation.model import AttachmentsRejected, Charge, Model, ModelError, Prompt, Reply, ThinkingRejected
from ..core.errors import DefinitionError


class Fallback:
    """Asks each model in order until one replies. Every turn starts again from the first.

    Any `ModelError` passes the turn on. A refusal is a reply, and does not. Nor does
    `ThinkingRejected`, which the runtime puts right.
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
        for member, request in self._prompts(prompt, errors):
            try:
                return self._attributed(member, member.complete(request), errors)
            except ModelError as error:
                errors.append(error)
        raise _combined(errors)

    async def acomplete(self, prompt: Prompt) -> Reply:
        errors: list[ModelError] = []
        for member, request in self._prompts(prompt, errors):
            try:
                return self._attributed(member, await member.acomplete(request), errors)
            except ModelError as error:
                errors.append(error)
        raise _combined(errors)

    def _prompts(self, prompt: Prompt, errors: Sequence[ModelError]) -> Iterator[tuple[Model, Prompt]]:
        """Yields each member with its own limits. The caller adds to `errors` as members fail.

        All but the last get half of the time left, so that one that hangs leaves some for the rest.
        """
        started = time.monotonic()
        for place, member in enumerate(self.members):
            if errors and isinstance(errors[-1], ThinkingRejected):
                return
            if place and prompt.on_restart:
                prompt.on_restart()
            if prompt.output_limit_after and (charges := _charges(errors)):
                if (limit := prompt.output_limit_after(charges)) <= 0:
                    return
                prompt = replace(prompt, max_output_tokens=limit)
            if prompt.timeout is None:
                yield member, prompt
            else:
                left = prompt.timeout - (time.monotonic() - started)
                yield member, replace(prompt, timeout=left if member is self.members[-1] else left / 2)

    def _attributed(self, member: Model, reply: Reply, errors: Sequence[ModelError]) -> Reply:
        """The reply, with the member that gave it and what the members before it were billed."""
        if charges := _charges(errors):
            reply = replace(reply, other_charges=(*charges, *reply.other_charges))
        if member is self.members[0] or reply.answered_by:
            return reply
        return replace(reply, answered_by=(member.provider, member.name))


def _charges(errors: Sequence[ModelError]) -> list[Charge]:
    return [charge for error in errors for charge in error.charges]


def _combined(errors: list[ModelError]) -> ModelError:
    waits = [error.retry_after or 0 for error in errors if error.retryable]
    message = " ".join(["Every model failed.", *map(str, errors)])
    if isinstance(errors[-1], ThinkingRejected):
        return ThinkingRejected(str(errors[-1]), charges=_charges(errors))
    if not waits and (rejected := next((each for each in errors if isinstance(each, AttachmentsRejected)), None)):
        return AttachmentsRejected(message, rejected.reason, too_large=rejected.too_large, charges=_charges(errors))
    return ModelError(
        message, retryable=bool(waits), retry_after=min(waits, default=0) or None, charges=_charges(errors)
    )
