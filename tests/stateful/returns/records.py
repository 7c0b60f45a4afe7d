"""What people and services said. `is_sure` is set once the command that carried it has returned."""

from dataclasses import dataclass

from interlock import Principal

from ..services import Write


@dataclass(eq=False)
class Statement:
    chat: object
    at: float
    is_sure = False


@dataclass(eq=False)
class Grant(Statement):
    run_id: str
    write: Write
    by: Principal
    asked_at: float
    edition: int
    saw_earlier: bool
    used_for: str | None = None  # the key of the write that went out on it


@dataclass(eq=False)
class Arrival(Statement):
    """The carrier says that a parcel has come."""

    order_id: str
    event_id: str
    pickups: int  # how many the chat had had by then


@dataclass(eq=False)
class Assessment(Statement):
    by: Principal
    sound: bool
    pickups: int


@dataclass(eq=False)
class Cancel(Statement):
    pass


@dataclass(eq=False)
class Closing(Statement):
    pass


@dataclass(eq=False)
class Stop:
    """A hold on writes."""

    id: str
    tool: str | None
    tenant: str | None
    may_be_lifted: bool = False
    is_lifted: bool = False
