"""A report as it may leave the process. It is masked as data, before any format escapes or cuts its text."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from operator import is_
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel

from nsreport.config.options import Options
from nsreport.config.withheld import withheld
from nsreport.masking import Secrets, named_in_command
from nsreport.report.schema import Report

# Programs match on these. They hold digests and words from closed lists.
_KEPT_FIELDS = {
    "commit",
    "sha256",
    "labels_sha256",
    "digest",
    "fingerprint",
    "reference_fingerprint",
    "backend",
    "kind",
    "dtype",
    "vectors",
}
_KEPT_OPTIONS = {"name", "model", "backends", "read"}


def masked(report: Report) -> Report:
    """Only text changes. Masking a masked report changes nothing more."""
    command = report.options.get("prepare")
    mask = cache(Secrets(named_in_command(command) if isinstance(command, str) else ()).mask)
    report = _without_commands(report)
    options = {
        key: value if key in _KEPT_OPTIONS else _walk(value, mask, _words_of(Options, key))
        for key, value in report.options.items()
    }
    result: Report = _walk(report.model_copy(update={"options": {}}), mask, frozenset())
    return result.model_copy(update={"name": report.name, "options": options})


def _without_commands(report: Report) -> Report:
    def without(options: Any) -> Any:
        command = options.get("prepare") if isinstance(options, dict) else None
        return options | {"prepare": withheld(command)} if command and isinstance(command, str) else options

    def word_after(flag: str, word: str) -> str:
        key, _, command = word.partition("=")
        if flag == "--base-option" and key == "prepare" and command:
            return f"prepare={withheld(command)}"
        return withheld(word) if flag == "--prepare" else word

    options = {key: without(value) for key, value in without(report.options).items()}
    return report.replace(
        options=options, command=[word_after(*pair) for pair in pairwise(["", *report.command])]
    )


def _walk(value: Any, mask: Callable[[str], str], kept: frozenset[object]) -> Any:
    """Names are masked alike wherever they stand, so that what refers to a layer still finds it."""
    if isinstance(value, str):
        return value if value in kept or (new := mask(value)) == value else new
    if isinstance(value, BaseModel):
        fields = vars(value)
        changes = {
            key: new
            for key, words in _text_fields(type(value))
            if fields[key] and (new := _walk(fields[key], mask, words)) is not fields[key]
        }
        return value.model_copy(update=changes) if changes else value
    if isinstance(value, dict):
        return {_walk(key, mask, kept): _walk(item, mask, kept) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_walk(item, mask, kept) for item in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    return value


@cache
def _text_fields(model: type[BaseModel]) -> list[tuple[str, frozenset[object]]]:
    """Most of a report is numbers, which need no visit."""

    def may_hold_text(annotation: object) -> bool:
        if get_origin(annotation) is Annotated:
            return may_hold_text(get_args(annotation)[0])
        if parts := get_args(annotation):
            return get_origin(annotation) is not Literal and any(map(may_hold_text, parts))
        return annotation not in (int, float, bool, type(None), ...)

    fields = {key: each for key, each in model.model_fields.items() if key not in _KEPT_FIELDS}
    return [(key, _words_of(model, key)) for key, each in fields.items() if may_hold_text(each.annotation)]


@cache
def _words_of(model: type[BaseModel], key: str) -> frozenset[object]:
    """The literals of a field's type, which the schema demands as they are."""

    def literals(annotation: object) -> set[object]:
        if get_origin(annotation) is Literal:
            return set(get_args(annotation))
        return {word for part in get_args(annotation) for word in literals(part)}

    return frozenset(literals(field.annotation) if (field := model.model_fields.get(key)) else ())
