"""Facts that outlast a run. Each belongs to one principal of one tenant."""

from __future__ import annotations

from ..data.plain import digest
from ..errors import CommandRefused, DefinitionError, Terminal
from ..graph.state import State
from ..policy.built_in import built_in
from ..principal import ANONYMOUS, Principal
from ..state.definition import Definition
from ..state.run_state import inside
from ..storage import Memo
from ..tasks.requests import Stored, Task

MAX_MEMO_CHARS = 2000


def _owner(principal: Principal) -> str:
    if not isinstance(principal, Principal):
        raise DefinitionError(f"Memory belongs to a Principal, not to {principal!r:.60}.")
    return digest(principal.tenant, principal.id)


def remember(agent: Definition, principal: Principal, text: str) -> Task[Memo]:
    owner = _owner(principal)
    if principal.id == ANONYMOUS.id:
        raise CommandRefused("Nothing is remembered of an anonymous user, since the next may be someone else.")
    if not (isinstance(text, str) and text.strip() and len(text) <= MAX_MEMO_CHARS):
        raise CommandRefused(f"A fact to remember is some text of at most {MAX_MEMO_CHARS:,} characters.")
    memo = Memo(digest(text)[:16], text, agent.clock.now())  # the same fact twice is one memo
    yield Stored(agent.checkpointer.remember, (owner, memo))
    return memo


def recall(
    agent: Definition, principal: Principal, words: str | None = None, limit: int | None = None
) -> Task[list[Memo]]:
    memos: list[Memo] = yield Stored(agent.checkpointer.recall, (_owner(principal), words, limit))
    return memos


def forget(agent: Definition, principal: Principal, memo_id: str | None) -> Task[int]:
    count: int = yield Stored(agent.checkpointer.forget, (_owner(principal), memo_id))
    return count


def _remember(state: State, fact: str) -> Task[str]:
    try:
        yield from remember(inside(state).agent, state.principal, fact)
    except CommandRefused as error:
        raise Terminal(str(error)) from None
    return "Remembered."


remember_tool = built_in(
    "remember",
    "Keep one lasting fact about this user, such as a preference, for their later conversations.",
    _remember,
    fact={"type": "string"},
)
