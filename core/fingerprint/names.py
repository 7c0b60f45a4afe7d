"""Which outside names a piece of compiled code reads and writes. It needs no source."""

import dis
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Literal

# A variable and what follows it: `config.limits["eur"]` is ("config", "limits", "[eur").
Path = tuple[str, ...]
# "assigned" is `x = 1`; "counted" is `x += 1`; "changed" is `x.append(1)` or `x[key] = 1`; "entry" is `x["key"] = 1`;
# and "unique" is an assignment of what differs in every process, such as `x = time.time()`.
# What is assigned or counted is marked as in a path: ".x" for an attribute, and "[x" for a key.
Write = Literal["assigned", "counted", "changed", "entry", "unique"]

_MUTATORS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault", "subtract"}
    | {"pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "rotate", "move_to_end"}
)
_UNIQUE = frozenset(
    {"time", "time_ns", "monotonic", "perf_counter", "now", "utcnow", "today", "getpid", "gethostname", "getcwd"}
    | {"uuid1", "uuid4", "uuid7", "random", "randint", "urandom", "token_hex", "token_urlsafe", "mkdtemp", "cwd"}
)
GETTERS = ("get", "getenv")
_SETUP = ("__init__", "__post_init__")
_PADDING = ("EXTENDED_ARG", "COPY", "SWAP", "NOP", "PUSH_NULL")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


@dataclass
class Names:
    """What one block of code does with names, without the blocks inside it."""

    paths: dict[Path, bool] = field(default_factory=dict)  # true for one that starts at a global
    writes: set[tuple[str, Write]] = field(default_factory=set)


def blocks(code: CodeType) -> Iterator[CodeType]:
    """The code, and every function, class and comprehension inside it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from blocks(inner)


@lru_cache(maxsize=16384)
def names_in(code: CodeType) -> Names:
    steps = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    names, starts = Names(), dict[object, Path]()
    unique_on: int | None = -1
    is_setup = code.co_name in _SETUP or not code.co_flags & inspect.CO_OPTIMIZED  # a module or a class body
    copied: dict[object, Path] = {}  # `payload["mode"] = config["mode"]` passes a value on, and changes no setting
    for at, step in enumerate(steps):
        kind, (line, _, column, _) = step.opname, step.positions or dis.Positions()
        if kind in _GLOBAL + _ATTRIBUTE and step.argval in _UNIQUE:
            unique_on = line
        if kind.startswith(("STORE_", "DELETE_")) or (kind in _ATTRIBUTE and step.argval in _MUTATORS):
            # An instruction that writes to `a.b[c]` starts in the same column as the one that loaded `a`.
            target = starts.get((line, column)) or starts.get(line, ())
            for name, write in _writes(code, steps, at, target):
                if line == unique_on and write == "assigned":
                    names.writes.add((bare(name), "unique"))
                elif not is_setup and not (write == "assigned" and copied.get((line, bare(name)), target) != target):
                    names.writes.add((name, write))
            if line == unique_on and kind in ("STORE_NAME", "STORE_DEREF"):
                names.writes.add((step.argval, "unique"))
        if kind in _GLOBAL or kind == "LOAD_DEREF" or ("LOAD_FAST" in kind and kind != "LOAD_FAST_AND_CLEAR"):
            # Since Python 3.13, one instruction may handle two variables.
            *first, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
            path = (last, *_following(steps, at + 1))
            if len(path) > 1 and not _is_target(steps, at, path):
                copied[line, bare(path[-1])] = path
            starts[line, column] = path
            names.paths[path] = kind in _GLOBAL or names.paths.get(path, False)
            if first and kind.startswith("LOAD"):
                starts[line, column], starts[line] = (first[0],), path
                names.paths.setdefault((first[0],), False)
        elif kind in ("STORE_GLOBAL", "STORE_DEREF"):
            names.paths.setdefault((step.argval,), kind == "STORE_GLOBAL")
    return names


def _following(steps: list[dis.Instruction], at: int) -> Iterator[str]:
    """The attributes and constant keys that are taken, one from the other, starting at an instruction."""
    while at < len(steps) - 1:
        step, after = steps[at], steps[at + 1]
        if (
            step.opname in _ATTRIBUTE
            and step.argval in GETTERS
            and _is_text(after)
            and _is_called(steps[at + 2 : at + 4])
        ):
            yield f"[{after.argval}"
            return
        if step.opname in (*_ATTRIBUTE, "STORE_ATTR"):
            yield step.argval
        elif _is_text(step) and (after.opname.endswith("_SUBSCR") or after.argrepr == "[]"):
            yield f"[{step.argval}"
            at += 1
        else:
            return
        if steps[at].opname.startswith(("STORE_", "DELETE_")):
            return
        at += 1


def _is_target(steps: list[dis.Instruction], at: int, path: Path) -> bool:
    """Whether the path that starts at an instruction is being written to, not read."""
    end = at + sum(2 if step.startswith("[") else 1 for step in path[1:])
    return steps[end].opname.startswith(("STORE_", "DELETE_"))


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def _is_called(steps: list[dis.Instruction]) -> bool:
    """Whether these instructions end a call, with at most a constant as one more argument."""
    return "CALL" in steps[steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")].opname


def _writes(code: CodeType, steps: list[dis.Instruction], at: int, path: Path) -> Iterator[tuple[str, Write]]:
    step, before = steps[at], steps[at - 1]
    in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
    write: Write = "counted" if in_place else "assigned"
    if step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
        if in_place or step.argval not in code.co_cellvars:
            yield step.argval, write
    elif step.opname in _ATTRIBUTE:
        if owners := path[:-1] if path[-1:] == (step.argval,) else path:
            yield bare(owners[-1]), "changed"
        if isinstance(owner := before.argval[-1] if isinstance(before.argval, tuple) else before.argval, str):
            yield owner, "changed"
    elif step.opname.endswith("_ATTR"):
        yield f".{step.argval}", write
        if path and path[-1] != step.argval:
            yield bare(path[-1]), "changed"
    elif step.opname.endswith(("_SUBSCR", "_SLICE")) and path:
        if path[-1].startswith("["):
            yield path[-1], write
            yield bare(path[-2]), "entry"
        else:
            yield path[-1], "changed"


def bare(name: str) -> str:
    """A name without the mark of an attribute or a key."""
    return name[1:] if name.startswith((".", "[")) else name
