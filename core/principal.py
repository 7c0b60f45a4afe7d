"""Who a run acts for, and who gives a command."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from .errors import DefinitionError

MAX_NAME = 512
STAFF = "approve"  # the scope of those who answer whatever no policy names another scope for
HOLD = "hold"  # the scope of those who may place and lift an emergency stop
SIGNAL = "signal"  # the scope of a service that may send events to runs


def new_id() -> str:
    """A random id that nothing else has."""
    return os.urandom(12).hex()


def check_name(kind: str, name: object) -> None:
    """Ids end up in indexes, URLs and terminals, so they are short printable text."""
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise DefinitionError(f"{kind} must be 1 to {MAX_NAME} printable characters, not {name!r:.60}.")


@dataclass(frozen=True)
class Principal:
    """A person or service, as the application has authenticated them."""

    id: str
    scopes: Collection[str] = ()
    tenant: str | None = None

    def __post_init__(self) -> None:
        check_name("A principal's id", self.id)
        if self.tenant is not None:
            check_name("A tenant", self.tenant)
        if isinstance(self.scopes, str):
            raise DefinitionError(f"scopes takes a collection: write scopes={{{self.scopes!r}}}.")
        object.__setattr__(self, "scopes", frozenset(self.scopes))


class PartlyKnown(Principal):
    """A person of whose scopes a host knows only some. Their commands leave the scopes of their own run as they are."""

    @classmethod
    def of(cls, person: Principal) -> Self:
        return cls(person.id, person.scopes, person.tenant)


ANONYMOUS = Principal("anonymous")
