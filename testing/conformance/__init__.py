"""Checks that a checkpointer keeps the rules on which the runtime's promises rest."""

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from ...core.errors import DefinitionError
from ...core.storage import Checkpointer
from . import journal, mailbox, memos, search, totals, workers
from .case import Case

_FOR_ALL = (*journal.RULES, *totals.RULES, *mailbox.RULES, *memos.RULES, *search.RULES)


def checkpointer_rules(*, shared: bool = True) -> list[str]:
    """The names of the rules that `check_checkpointer` checks, so that each can be a test of its own."""
    return list(_rules(shared))


def check_checkpointer(
    open_store: Callable[[str], Checkpointer],
    *,
    shared: bool = True,
    rules: Iterable[str] | None = None,
    patience: float = 15.0,
) -> None:
    """Check each rule on an empty store, and raise an `AssertionError` that lists those which are broken.

    `open_store(name)` returns a new checkpointer. A new name must give an empty store, and a name given before must
    give the same data again. Names are lowercase letters, digits and underscores. Other processes call it too, so it
    must be picklable, as a function at the top of a module is.

    With `shared=False`, for a store that lives in one process, each name is opened once and the rules for several
    workers are left out. `rules` picks some of `checkpointer_rules()`. `patience` is how many seconds to wait for
    something that must happen, such as the end of a dead worker's hold.
    """
    known = _rules(shared)
    chosen = list(known) if rules is None else [rules] if isinstance(rules, str) else list(rules)
    if not callable(open_store):
        raise DefinitionError(f"check_checkpointer() takes a function that opens a store, not {open_store!r:.60}.")
    if not chosen or any(name not in known for name in chosen):
        raise DefinitionError(f"rules= takes names from checkpointer_rules(shared={shared}), not {chosen!r:.200}.")
    if not isinstance(patience, int | float) or not 0 < patience < math.inf:
        raise DefinitionError(f"patience= must be a positive number of seconds, not {patience!r}.")
    if any(known[name] in workers.RULES for name in chosen):
        workers.check_picklable(open_store)
    broken: dict[str, Exception] = {}
    for name in chosen:
        try:
            with ExitStack() as cleanup:
                known[name](Case(open_store, patience, cleanup))
        except Exception as error:
            broken[name] = error
    if broken:
        lines = [f"- {name}: {type(error).__name__}: {error}" for name, error in broken.items()]
        summary = f"The checkpointer breaks {len(broken)} of {len(chosen)} rules:"
        raise AssertionError("\n".join([summary, *lines])) from next(iter(broken.values()))


def _rules(shared: bool) -> dict[str, Callable[[Case], None]]:
    return {rule.__name__: rule for rule in (*_FOR_ALL, *(workers.RULES if shared else ()))}
