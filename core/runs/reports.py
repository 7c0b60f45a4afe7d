"""A run's calls as an application sees them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..attachment import Attachment
from ..calls.record import CallRecord
from ..calls.state import CallBook
from ..data.plain import plain
from ..journal.events import Outcome


@dataclass(frozen=True)
class CallReport:
    """A proposed call and its result. `outcome` is None while it has none."""

    id: str
    tool: str
    arguments: Any
    outcome: Outcome | None
    result: Any
    approved_by: Sequence[str]
    child_run_id: str | None
    attachments: Sequence[Attachment] = ()  # the images and documents that `result` refers to


def report_of(record: CallRecord) -> CallReport:
    """The result is a copy, since the run's own may yet be read by a rule."""
    result = record.result
    outcome, value = (result.outcome, plain(result.value)) if result else (None, None)
    child = record.child.run if record.child else None
    return CallReport(
        record.id, record.tool, record.arguments, outcome, value, record.granted_by, child, record.attachments
    )


class CallReports(Sequence[CallReport]):
    """Reads like a list. A finished call never changes, so its report is made only when it is read."""

    def __init__(self, calls: CallBook) -> None:
        self._records = list(calls.records.values())
        unfinished = *calls.unfinished, *calls.deferred.values()
        self._reports = {record.id: report_of(record) for record in unfinished}

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: Any) -> Any:
        found = self._records[index]
        return [*map(self._report, found)] if isinstance(index, slice) else self._report(found)

    def _report(self, record: CallRecord) -> CallReport:
        return self._reports.get(record.id) or self._reports.setdefault(record.id, report_of(record))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self[:] == list(other)

    def __add__(self, other: Iterable[CallReport]) -> list[CallReport]:
        return [*self, *other]

    def __radd__(self, other: Iterable[CallReport]) -> list[CallReport]:
        return [*other, *self]

    def __repr__(self) -> str:
        return repr(self[:])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)
