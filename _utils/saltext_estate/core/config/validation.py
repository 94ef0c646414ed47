"""Turns pillar into typed models, with errors that name the key and say what to write."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from saltext_estate.core import redaction
from saltext_estate.core.errors import InputError

from . import secrets
from .diagnostics import Diagnostics, did_you_mean
from .safe_yaml import MAX_DEPTH, MAX_VALUES

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound="Model")

SPLIT_SECRET_MESSAGE = "a key with no value follows a secret. If the secret holds a comma, put it in quotes."


class Model(BaseModel):
    """A pillar mapping. The docstring under each field becomes its entry in the reference."""

    model_config = ConfigDict(
        defer_build=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )


def to_plain_data(value: Any) -> Any:
    """Copy pillar into plain containers. Those of Salt 3008 print as asterisks."""
    if isinstance(value, Mapping):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    return value


def lookup_path(pillar: Mapping[str, Any], key: str) -> Any:
    """The value at ``a:b:0``. Raises ``ValueError`` if there is none."""
    value: Any = pillar
    for part in key.split(":"):
        try:
            value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError):
            raise ValueError("there is no such key.") from None
    return to_plain_data(value)


def parse_text(value: object) -> str:
    """Return the text that was typed, where YAML's reading of it leaves no doubt."""
    if isinstance(value, bool):
        words = "yes, on and true" if value else "no, off and false"
        raise ValueError(f"got a boolean, need text. YAML reads {words} as one, so quote it.")
    if isinstance(value, float):
        raise ValueError(f'got the number {value}, need text. YAML reads 1.10 as 1.1, so quote it: "1.10".')
    if value is None:
        raise ValueError("the key is empty. Give it a value, or remove it.")
    if not isinstance(value, str | int):
        raise ValueError(
            f"got a {'mapping' if isinstance(value, dict) else type(value).__name__}, need text."
        )
    return str(value)


def parse_names(given: Any) -> list[str]:
    """An argument that is a list, or text with commas. Left out, it is empty; given, it may not be."""
    parts = given if isinstance(given, list) else [] if given is None else parse_text(given).split(",")
    if not (found := list(filter(None, (parse_text(part).strip() for part in parts)))) and given is not None:
        raise ValueError("need at least one name, or leave this out.")
    return found


def parse_flag(value: object) -> bool:
    """Python takes any text as true, which would let a quoted "no" do the opposite."""
    if value not in (True, False, None, "yes", "no"):
        raise ValueError("need True or False.")
    return value in (True, "yes")


def parse_argument(name: str, read: Callable[[Any], T], given: Any) -> T:
    """Read a function's argument, naming it in any error."""
    try:
        return read(given)
    except ValueError as err:
        raise InputError(f"{name}: {err}") from None


def _secret(value: object, info: ValidationInfo) -> str:
    return secrets.read_secret(value, info.context)


def reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("got a boolean, need a number.")
    return value


def wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _words(value: object) -> object:
    """A command is never handed to a shell, but may be quoted as for one."""
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("a quote is not closed.") from None


def pattern_parser(pattern: str, need: str) -> Callable[[object], str]:
    """Reads text that matches ``pattern``, once the white space that pasting brings along is gone."""

    def read(value: object) -> str:
        if not re.fullmatch(pattern, given := parse_text(value).strip()):
            raise ValueError(f"need {need}.")
        return given

    return read


def pattern_validator(pattern: str, need: str) -> BeforeValidator:
    return BeforeValidator(pattern_parser(pattern, need))


Text = Annotated[str, BeforeValidator(parse_text)]
Texts = Annotated[list[Text], BeforeValidator(wrap_in_list)]
Command = Annotated[list[Text], Field(min_length=1), BeforeValidator(_words)]
FilePath = Annotated[str, pattern_validator(r"(/(?!\.\.?(/|$))[^/\x00-\x1f]+)+/?", "an absolute path")]
Secret = Annotated[SecretStr, BeforeValidator(_secret)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(reject_boolean)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(reject_boolean)]
Pause = Annotated[float, Field(ge=0, le=86400), BeforeValidator(reject_boolean)]


def _excess(data: Any) -> str:
    """Level by level, so that it stops early on what aliases have multiplied."""
    level, total = [data], 1
    for _ in range(MAX_DEPTH + 1):
        below: list[Any] = []
        for one in level:
            if isinstance(one, Mapping | list | tuple):
                below += one.values() if isinstance(one, Mapping) else one
                if (total := total + len(one)) > MAX_VALUES:
                    return f"it holds more than {MAX_VALUES:,} values."
        if not (level := below):
            return ""
    return f"it is nested more than {MAX_DEPTH} levels deep."


def load(
    model: type[ModelT],
    data: Any,
    key: str,
    findings: Diagnostics,
    resolve: secrets.Resolver,
    where: str = "",
) -> ModelT | None:
    """Validate the pillar under ``key``, or other data ``where`` it is. With errors, returns ``None``."""
    if excess := _excess(data):
        findings.error((where or f"pillar {key}").rstrip(": "), excess)
        return None
    try:
        return model.model_validate(to_plain_data({} if data is None else data), context=resolve)
    except ValidationError as failure:
        for error in failure.errors():
            path, message = error["loc"], _explain(model, error)
            if error["type"] == "extra_forbidden" and _is_end_of_secret(data, path):
                path, message = path[:-1], SPLIT_SECRET_MESSAGE
            place = (where or f"pillar {key}:") + ":".join(map(str, path))
            findings.error(place.rstrip(": "), message)
        return None


def may_be_secret_tail(mapping: Mapping[Any, Any], key: object) -> bool:
    """Return whether ``key`` may be the end of a secret, as ``cd`` is in ``{password: ab,cd}``."""
    previous = None
    for name, value in mapping.items():
        if name == key:
            return value is None and redaction.is_secret_name(str(previous))
        if value is not None:
            previous = name
    return False


def _is_end_of_secret(data: Any, path: tuple[int | str, ...]) -> bool:
    try:
        for part in path[:-1]:
            data = data[part]
    except (LookupError, TypeError):  # a validator has reshaped the data
        return False
    return isinstance(data, Mapping) and may_be_secret_tail(data, path[-1])


def load_or_raise(model: type[ModelT], data: Any, key: str, resolve: secrets.Resolver = None) -> ModelT:
    """Like ``load``, but raises every error."""
    findings = Diagnostics()
    return findings.value_or_raise(load(model, data, key, findings, resolve))


def _explain(model: type[Model], error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return "this key is required."
    if kind == "extra_forbidden":
        word, known = str(error["loc"][-1]), _keys(model, error["loc"][:-1])
        # An Ansible role puts its own name before each variable.
        bare = max((key for key in known if word.endswith(f"_{key}")), key=len, default=word)
        return f"unknown key.{did_you_mean(word, known) or did_you_mean(bare, known)}"
    if error["input"] is None:
        return "the key is empty. Give it a value, or remove it."
    if kind in ("model_type", "dict_type"):
        return "need a mapping of keys to values. Check the indentation."
    if kind == "too_short":
        return "the list is empty."
    if kind == "list_type":
        return 'need a list. Start each item with "- ".'
    return f"{error['msg'].replace('Input should be', 'need')}."


def _keys(annotation: Any, place: tuple[int | str, ...]) -> list[str]:
    """The keys that the model at ``place`` takes."""
    if not (isinstance(annotation, type) and hasattr(annotation, "model_fields")):
        return [key for inner in get_args(annotation) for key in _keys(inner, place)]
    fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    for index, part in enumerate(place):
        if part in fields:
            return _keys(fields[part], place[index + 1 :])
    return list(fields)
