"""The two things to do: audit, and sign a head for later audits."""

import re
from collections.abc import Iterable

from ..checkpointers import KeyService, Sealed, Tampered
from ..checkpointers._sql import Execute, SQLStore
from ..checkpointers.sealed.schema import Database
from ..checkpointers.sealed.secrets import PUBLIC_PREFIX
from ..core.errors import DefinitionError
from . import heads
from .exports import audit_export
from .report import Report
from .stores import StoreAudit


def audit(
    source: "Sealed | Database | Iterable[str]", public_key: str | None = None, head: str | None = None
) -> Report:
    """Check a store, or the lines of its export. Nothing is changed, and workers may go on meanwhile.

    A `Sealed` store needs no `public_key`. Only it and an export can list the writes, which are encrypted in a store.
    `head` is what `signed_head` returned earlier. Without it, a return to an earlier state cannot be seen.
    """
    public_key = None if public_key is None else str(public_key).strip()
    if public_key is not None and not re.fullmatch(f"{PUBLIC_PREFIX}[0-9a-f]{{64}}", public_key):
        raise DefinitionError(f"That is not a public key, which is {PUBLIC_PREFIX} and 64 hex digits.")
    if not isinstance(head, str | None):
        raise DefinitionError(f"head= takes the text of a head, not a {type(head).__name__}.")
    if isinstance(source, Sealed):
        report = _check(source.database, source.key, public_key, head).report
    elif public_key is None:
        raise DefinitionError("An audit needs the store's public key, which `interlock keys public` prints.")
    elif isinstance(source, SQLStore):
        report = _check(source, None, public_key, head).report
    elif isinstance(source, Iterable) and not isinstance(source, str | bytes):
        report = audit_export(source, public_key, head)
    else:
        raise DefinitionError(f"audit() takes a SQL store or the lines of an export, not a {type(source).__name__}.")
    if report.writes:
        report.writes.sort(key=lambda write: (write.sent, write.run))
    report.erasures.sort(key=lambda erasure: (erasure.at, erasure.subject))
    return report


def signed_head(store: Sealed, after: str | None = None) -> str:
    """Audit a store, against the earlier head `after` if there is one, and sign how far it has come.

    Raises `Tampered` if the audit finds anything, so that no head vouches for a forgery or a rollback.
    """
    if not isinstance(store, Sealed):
        raise DefinitionError(f"A head is signed with the store's key, so pass Sealed(store, key), not {store!r:.60}.")
    checked = _check(store.database, store.key, None, after, lists_writes=False)
    if findings := checked.report.findings:
        raise Tampered(f"No head was signed, since the store fails its audit. {findings[0]}")
    assert checked.secrets
    return heads.write(checked.secrets, checked.marks())


def _check(
    database: Database, key: KeyService | None, public_key: str | None, head: str | None, *, lists_writes: bool = True
) -> StoreAudit:
    def work(execute: Execute) -> StoreAudit:
        checked = StoreAudit(database, execute, key)
        checked.check(public_key, head, lists_writes=lists_writes)
        return checked

    return database._inspect(work)
