"""What an audit finds."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from .writes import Write

NOT_THIS_KEY = (
    "Nothing here is signed with this public key. It is another store's, or the keys were rotated in between, "
    "or everything was replaced. Ask a holder of the store's key for the right one."
)


@dataclass(frozen=True)
class Erasure:
    """A holder of the key removed a run or some memos. Nothing else is left of them."""

    subject: str  # "run." or "memos.", and a digest
    cause: str  # of the latest erasure: "erased" for its principal, "deleted" or "forgotten"
    at: str
    rows: int  # how many entries or memos went then
    times: int  # how often it has happened to this subject

    @classmethod
    def of(cls, subject: str, times: int, at: float, cause: str, rows: int) -> "Erasure":
        """Make one from a stored record, whose time `at` is in Unix seconds."""
        return cls(subject, cause, datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds"), rows, times)


@dataclass
class Report:
    """What an audit checked, and what it found."""

    findings: list[str] = field(default_factory=list)  # each thing that is not as a holder of the key left it
    runs: int = 0
    entries: int = 0
    erasures: list[Erasure] = field(default_factory=list)
    head: str | None = None  # when the head was signed. Without one, a rollback cannot be seen.
    writes: list[Write] | None = None  # oldest first; None if the store was checked without its key

    @property
    def ok(self) -> bool:
        """Whether the audit found nothing wrong."""
        return not self.findings
