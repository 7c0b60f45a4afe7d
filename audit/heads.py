"""A head: a signed statement of how far every run, ledger and mailbox had come at one moment.

Each seal proves that its subject once was as it is. Only a head, kept where the database's keepers cannot reach,
proves that it has not gone back since.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ..checkpointers.sealed.secrets import Secrets, is_signed
from ..core.data.plain import dumps, ordered


class Mark(NamedTuple):
    """One subject in a head. The fields are those of its seal."""

    version: int
    erasures: int
    length: int
    link: str
    run: str | None  # its id, if it is a run that has entries
    agent: str | None  # the agent in whose export that run is

    def label(self, name: str) -> str:
        return name if self.run is None else f"run {self.run}"


class Head(NamedTuple):
    at: str
    marks: Mapping[str, Mark]  # by subject


def write(secrets: Secrets, marks: Mapping[str, Mark]) -> str:
    content = Head(datetime.now(UTC).isoformat(timespec="seconds"), marks)._asdict()
    return dumps(content | {"signature": secrets.sign("head", ordered(content))}) + "\n"


def read(text: str, public_keys: Sequence[str]) -> Head | None:
    """The head, if one of the store's keys signed it. It stays good after a rotation, and in any layout of its JSON."""
    try:
        content = json.loads(text)
        signature = str(content.pop("signature"))
        if any(is_signed(key, "head", ordered(content), signature) for key in public_keys):
            return Head(content["at"], {name: Mark(*mark) for name, mark in content["marks"].items()})
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    return None


UNSIGNED = "The head was edited, or is of another store, or was signed with a later key than the store now has."


def lost(name: str, mark: Mark, erasures: int, links: Mapping[int, str]) -> str | None:
    """What a subject has lost since the head, given how often it has been erased and its links by position."""
    if erasures > mark.erasures:
        return None
    if erasures < mark.erasures:
        return f"The erasure of {mark.label(name)} was undone."
    if not mark.length or links.get(mark.length - 1) == mark.link:
        return None
    if not links:
        return f"The head has {mark.label(name)}, which was removed."
    if mark.length - 1 in links:
        return f"The history of {mark.label(name)} is not the one in the head."
    return f"The head has {mark.label(name)} at a length of {mark.length}, which was cut to {len(links)}."
