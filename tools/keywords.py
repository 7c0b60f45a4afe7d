"""Our own versions of some JSON Schema keywords, added to a validator through `jsonschema.validators.extend`.

jsonschema matches patterns with `re`, which has no time limit and does not know `\\p{..}`. So every keyword that
matches a pattern is replaced here by one that uses `regex`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache, partial
from time import thread_time
from typing import Any

from jsonschema import ValidationError, validators

from ..core.data.plain import ordered
from .arguments import as_json

MATCH_SECONDS = 1.0  # for all the patterns of one call together

Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Any], Iterable[ValidationError] | None]  # (validator, its value, instance, schema)

_match_time_left: ContextVar[float] = ContextVar("match_time_left", default=MATCH_SECONDS)


def errors(validator: Any, instance: Any) -> Errors:
    """Yield what is wrong with the instance. Raises `TimeoutError` once patterns have taken `MATCH_SECONDS`."""
    _match_time_left.set(MATCH_SECONDS)
    yield from validator.iter_errors(instance)


@cache
def with_our_keywords(draft: Any) -> Any:
    """Return the validator class of a draft, with the keywords of this module in place of its own."""
    keywords: dict[str, Keyword] = {
        **draft.VALIDATORS,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
        "multipleOf": _multiple_of,
    }
    if "unevaluatedProperties" in keywords:
        keywords["unevaluatedProperties"] = _unevaluated_properties
        keywords |= {name: partial(_check_or_survey, keywords[name], survey) for name, survey in _SURVEYS.items()}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def _matches(pattern: str, text: str) -> bool:
    search, left, started = compiled(pattern).search, _match_time_left.get(), thread_time()
    if left <= 0:
        raise TimeoutError
    found = search(text, timeout=left)
    _match_time_left.set(left - (thread_time() - started))
    return found is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: dict[str, Any], fields: Any, schema: Any) -> Errors:
    if isinstance(fields, dict):
        for pattern, inner in patterns.items():
            for name, value in fields.items():
                if _matches(pattern, name):
                    yield from validator.descend(value, inner, path=name, schema_path=pattern)


def _additional_properties(validator: Any, inner: Any, fields: Any, schema: Any) -> Errors:
    if isinstance(fields, dict):
        named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
        others = [name for name in fields if name not in named and not any(_matches(each, name) for each in patterns)]
        hint = f". A name may match {', '.join(map(repr, patterns))}" if patterns else ""
        yield from _check_others(validator, inner, fields, others, "Additional", hint)


def _unevaluated_properties(validator: Any, inner: Any, fields: Any, schema: Any) -> Errors:
    if isinstance(fields, dict):
        survey = _Survey(fields)
        for keyword, value in schema.items():
            if keyword != "unevaluatedProperties" and keyword in validator.VALIDATORS:
                list(validator.VALIDATORS[keyword](validator, value, survey, schema) or ())
        others = [name for name in fields if name not in survey.evaluated]
        yield from _check_others(validator, inner, fields, others, "Unevaluated")


def _check_others(validator: Any, inner: Any, fields: Any, names: list[str], kind: str, hint: str = "") -> Errors:
    if inner is not False:
        for name in names:
            yield from validator.descend(fields[name], inner, path=name)
    elif names:
        unexpected = f"{', '.join(map(repr, sorted(names)))} {'was' if len(names) == 1 else 'were'} unexpected"
        yield ValidationError(f"{kind} properties are not allowed ({unexpected}){hint}")


def _unique_items(validator: Any, wanted: bool, items: Any, schema: Any) -> Errors:
    """jsonschema compares every pair of objects, which takes minutes for a long list."""
    if wanted and isinstance(items, list) and len({ordered(as_json(each, True)) for each in items}) < len(items):
        yield ValidationError(f"{items!r} has non-unique elements")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> Errors:
    """jsonschema divides floats, and finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


class _Survey(dict[str, Any]):
    """A copy of an object that is validated only to learn which of its fields a schema evaluates.

    The keywords in `_SURVEYS` note those fields instead of checking them. jsonschema's own keywords carry the survey
    through references, `allOf` and `dependentSchemas`, as they would any object.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.fields = fields
        self.evaluated: set[str] = set()


def _check_or_survey(check: Keyword, survey: Keyword, validator: Any, value: Any, instance: Any, schema: Any) -> Any:
    return (survey if type(instance) is _Survey else check)(validator, value, instance, schema)


def _survey_names(validator: Any, names: dict[str, Any], survey: _Survey, schema: Any) -> None:
    survey.evaluated.update(names)


def _survey_patterns(validator: Any, patterns: dict[str, Any], survey: _Survey, schema: Any) -> None:
    survey.evaluated.update(name for name in survey if any(_matches(each, name) for each in patterns))


def _survey_the_rest(validator: Any, inner: Any, survey: _Survey, schema: Any) -> None:
    survey.evaluated.update(survey)


def _survey_branches(validator: Any, branches: list[Any], survey: _Survey, schema: Any) -> None:
    for branch in branches:
        if _passes(validator, survey.fields, branch):
            list(validator.descend(survey, branch))


def _survey_condition(validator: Any, condition: Any, survey: _Survey, schema: Any) -> None:
    for keyword in ("if", "then") if _passes(validator, survey.fields, condition) else ("else",):
        list(validator.descend(survey, schema.get(keyword, True)))


def _passes(validator: Any, instance: Any, schema: Any) -> bool:
    return next(validator.descend(instance, schema), None) is None


_SURVEYS: dict[str, Keyword] = {
    "properties": _survey_names,
    "patternProperties": _survey_patterns,
    "additionalProperties": _survey_the_rest,
    "unevaluatedProperties": _survey_the_rest,
    "anyOf": _survey_branches,
    "oneOf": _survey_branches,
    "if": _survey_condition,
    "not": lambda *_: None,
}
