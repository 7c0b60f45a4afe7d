"""Turns text into search terms, in the same way for every store."""

import hashlib
from collections.abc import Iterable

from ..core.data.words import words_in
from ..core.errors import DefinitionError
from ..core.storage import Header, IndexedHeader, Memo, Query


def terms(owner: str, text: str) -> list[str]:
    """One term for each different word, whatever its case and accents.

    A term is a digest of the owner and the word. So no text can be read as query syntax, and a search
    never walks through other owners' memos.
    """
    return _digests(owner, words_in(text))


def terms_of_run(header: Header) -> list[str]:
    """The terms by which a run is found, among those of its agent and tenant."""
    return _digests(repr((header.agent, header.tenant)), header.words) if isinstance(header, IndexedHeader) else []


def terms_of_query(query: Query) -> list[str]:
    if not query.words:
        return []
    if query.agent is None or query.tenants is None:
        raise DefinitionError("A search by words needs an agent and a tenant.")
    return _digests(repr((query.agent, *query.tenants)), query.words)


def _digests(owner: str, words: Iterable[str]) -> list[str]:
    return [hashlib.blake2b(f"{word} {owner}".encode(), digest_size=8).hexdigest() for word in words]


def best_first(wanted: Iterable[str], memos: Iterable[tuple[Memo, Iterable[str]]]) -> list[Memo]:
    """Of memos paired with their terms, those that have a wanted term: the most shared first, then the newest."""
    query = frozenset(wanted)
    scored = [(len(query.intersection(has)), memo) for memo, has in memos]
    scored.sort(key=lambda pair: (pair[0], pair[1].at, pair[1].id), reverse=True)
    return [memo for shared, memo in scored if shared]
