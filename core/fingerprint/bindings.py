"""What a function's names stand for. Noting that is far cheaper than a copy, and is enough if none of it can change."""

from dataclasses import dataclass
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .names import blocks
from .source import Source, is_installed, is_shipped, module_of, source_of

_FIXED = {str, bytes, int, float, bool, Decimal, type(None), BuiltinFunctionType}


@dataclass(slots=True)
class Bindings:
    source: Source
    words: set[str]  # the globals and attributes that the code names
    globals: dict[str, Any]
    enclosed: dict[str, Any]

    @classmethod
    def of(cls, function: FunctionType) -> "Bindings":
        code, known = function.__code__, function.__globals__
        words = {word for block in blocks(code) for word in block.co_names}
        named = {word: known[word] for word in words if word in known}
        return cls(source_of(code, code.co_filename), words, named, closure(function))


def closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return values


def note_if_fixed(value: Any, noted: dict[FunctionType, Bindings]) -> bool:
    """Note the bindings of every function that the value leads to. False if it leads to something that can change."""
    kind = type(value)
    if kind in _FIXED:
        return True
    if kind is tuple or kind is frozenset:
        return all(note_if_fixed(each, noted) for each in value)
    if kind is ModuleType or kind is type:
        return is_installed(module_of(value)) or is_shipped(value)
    if kind is not FunctionType or vars(value):
        return False
    if value in noted:
        return True
    found = noted[value] = Bindings.of(value)
    if len(found.enclosed) < len(value.__code__.co_freevars) or not found.words.isdisjoint(("environ", "getenv")):
        return False
    for names in (found.globals, found.enclosed):
        for name, each in names.items():
            if type(each) in (list, dict, set) and not each:
                names[name] = type(each)()  # it stays empty, whatever the program adds
            elif not note_if_fixed(each, noted):
                return False
    return note_if_fixed((value.__defaults__, *(value.__kwdefaults__ or {}).values()), noted)
