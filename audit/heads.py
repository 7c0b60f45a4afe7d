"""A head: a signed statement of how far every run, ledger and mailbox had come at one moment.

Each seal proves that its subject once was as it is. Only a head, kept where the database's keepers cannot reach,
proves that it has not gone back since.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from ..checkpointers.sealed.exporting import with_signature, without_signature
from ..checkpointers.sealed.secrets import Secrets
from ..core.data.plain import dumps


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
    head = Head(datetime.now(UTC).isoformat(timespec="seconds"), marks)
    return with_signature(dumps(head._asdict()), partial(secrets.sign, "head")) + "\n"


def read(text: str, public_keys: Sequence[str]) -> Head | None:
    """The head, if one of the store's keys signed it. A head stays good after a rotation."""
    for public_key in public_keys:
        if signed := without_signature(text.strip(), public_key, "head"):
            content = json.loads(signed)
            return Head(content["at"], {name: Mark(*mark) for name, mark in content["marks"].items()})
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
