"""The source of a function as it was when the function was first seen, and who owns a piece of code."""

import ast
import inspect
import linecache
import re
import sys
from collections import defaultdict
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .names import Write, bare, blocks, names_in

Tree = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
INSTALLED = re.compile(r"(site|dist)-packages")
_PACKAGE = __name__.partition(".")[0]


def module_of(subject: object) -> str:
    while isinstance(subject, partial):
        subject = subject.func
    if isinstance(subject, FunctionType):  # a wrapper takes on the `__module__` of what it wraps
        return str(subject.__globals__.get("__name__"))
    if isinstance(subject, ModuleType):
        return subject.__name__
    owner = subject if inspect.isroutine(subject) or inspect.isclass(subject) else type(subject)
    module = getattr(owner, "__module__", None) or "builtins"
    if module == "builtins" and inspect.isclass(owner) and "__module__" in vars(owner):
        return "None"  # `exec` defined it, in a namespace with no name
    return module


def is_shipped(subject: object) -> bool:
    """Whether it is interlock's own. The examples and tests count as a user's code."""
    package, _, rest = module_of(subject).partition(".")
    return package == _PACKAGE and not rest.startswith(("examples", "tests", "benchmarks"))


@lru_cache(maxsize=1024)
def _is_in_library(place: str) -> bool:
    return bool(INSTALLED.search(place))


def is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package."""
    if module.partition(".")[0] in sys.stdlib_module_names:
        return True
    found = getattr(sys.modules.get(module), "__dict__", {})
    return _is_in_library(found.get("__file__") or str(found.get("__path__", "")))


class Source:
    """The text of one file. It is parsed only when a digest is needed."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    @cached_property
    def _compiled(self) -> set[CodeType]:
        try:
            return set(blocks(compile("".join(self.lines), "<source>", "exec", dont_inherit=True)))
        except (SyntaxError, ValueError):
            return set()

    @cached_property
    def _lambdas(self) -> dict[int, list[ast.Lambda]]:
        by_line = defaultdict(list)
        for node in ast.walk(ast.parse("".join(self.lines))):
            if isinstance(node, ast.Lambda):
                by_line[node.lineno].append(node)
        return by_line

    @cached_property
    def _blocks_by_word(self) -> dict[str, list[CodeType]]:
        found = defaultdict(list)
        for code in self._compiled:
            for word in (*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars, *code.co_consts):
                if isinstance(word, str):
                    found[word].append(code)
        return found

    @cached_property
    def _writes(self) -> dict[str, set[Write]]:
        return {}

    def writes_to(self, name: str) -> set[Write]:
        """The ways in which any code in the file writes to a variable, attribute or key of this name."""
        if name not in self._writes:
            users = self._blocks_by_word.get(bare(name), ())
            self._writes[name] = {write for code in users for each, write in names_in(code).writes if each == name}
        return self._writes[name]

    def tree_of(self, code: CodeType) -> Tree | None:
        """The function's syntax tree, or None unless the text compiles to the very code that is running."""
        if code not in self._compiled:
            return None
        if code.co_name != "<lambda>":
            text = "".join(inspect.getblock(self.lines[code.co_firstlineno - 1 :]))
            try:
                parsed = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
            except SyntaxError:
                return None
            return next((each for each in ast.walk(parsed) if isinstance(each, Tree)), None)
        found = self._lambdas[code.co_firstlineno]
        if len(found) > 1:  # several lambdas on a line: take the innermost whose body holds every instruction
            spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c and d and (a, c) != (b, d)]
            found = [each for each in found if spans and all(_holds(each.body, *span) for span in spans)][-1:]
        return found[0] if found else None


def _holds(node: Any, start: tuple[int, int], end: tuple[int, int]) -> bool:
    return bool((node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset))


_latest: dict[str, Source] = {}


@lru_cache(maxsize=16384)
def source_of(code: CodeType, filename: str) -> Source:
    """The file that holds the code. The answer is kept, so a later edit on disk does not change it."""
    linecache.checkcache(filename)
    # A name such as "<string>" stands for different text from one Python version, or one call, to the next.
    lines = [] if filename in ("<string>", "<stdin>") else linecache.getlines(filename)
    known = _latest.get(filename)
    if known is None or (known.lines is not lines and known.lines != lines):
        known = _latest[filename] = Source(lines)
    return known
