"""Copies of lists, dicts and sets that are equal to the originals, and raise if anything tries to change them."""

from typing import Any, NoReturn

from ..errors import InterlockError


class ReadOnly(InterlockError, TypeError):
    """A node or a guard tried to change the state, which only events may do."""


def refuse_change(*_: object, **__: object) -> NoReturn:
    raise ReadOnly("the state is read-only. To keep a value, return Recorded(name, value) with a changed copy")


def _frozen_type(kind: type, changers: str) -> type:
    # A copy, by any means, is an ordinary container again.
    methods = dict.fromkeys(changers.split(), refuse_change) | {"__reduce_ex__": lambda self, _: (kind, (kind(self),))}
    return type(
        f"Frozen{kind.__name__.title()}", (kind,), {**methods, "__slots__": (), "__repr__": lambda it: repr(kind(it))}
    )


_DICT = _frozen_type(dict, "__setitem__ __delitem__ __ior__ clear pop popitem setdefault update")
_LIST = _frozen_type(
    list, "__setitem__ __delitem__ __iadd__ __imul__ append clear extend insert pop remove reverse sort"
)
_SET = _frozen_type(
    set,
    "__iand__ __ior__ __isub__ __ixor__ add clear discard pop remove update "
    "difference_update intersection_update symmetric_difference_update",
)
THAWED: dict[type, type] = {_DICT: dict, _LIST: list, _SET: set}


def frozen(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return _DICT({key: frozen(item) for key, item in value.items()})
    if kind is list or kind is tuple:
        return (_LIST if kind is list else tuple)(map(frozen, value))
    return _SET(value) if kind is set else value
