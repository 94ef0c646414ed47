"""
Turns pillar and function arguments into typed values, with errors that name the key and say what to write.

Each ``parse_*`` function takes a value as YAML delivered it, and raises ValueError if it is not usable.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from saltext_estate.core import redaction
from saltext_estate.core.errors import InputError, log_failure

from . import secrets
from .diagnostics import Diagnostics, did_you_mean
from .safe_yaml import MAX_DEPTH, MAX_VALUES

T = TypeVar("T")
ModelT = TypeVar("ModelT", bound="Model")

SPLIT_SECRET_MESSAGE = "a key with no value follows a secret. If the secret holds a comma, put it in quotes."


class Model(BaseModel):
    """The base class for a pillar mapping. The docstring under each field becomes its reference entry."""

    model_config = ConfigDict(
        defer_build=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )


def to_plain_data(value: Any) -> Any:
    """Return a deep copy made of plain dicts and lists. Salt 3008's pillar containers print as asterisks."""
    if isinstance(value, Mapping):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    return value


def lookup_path(pillar: Mapping[str, Any], path: str) -> Any:
    """Return a plain copy of the value at a path such as ``a:b:0``. Raises ValueError if there is none."""
    value: Any = pillar
    for part in path.split(":"):
        try:
            value = value[int(part) if isinstance(value, list) else part]
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError("there is no such key.") from error
    return to_plain_data(value)


def parse_text(value: object) -> str:
    """Return text, or a whole number as text. Booleans and floats are refused: YAML may have altered them."""
    if isinstance(value, bool):
        words = "yes, on and true" if value else "no, off and false"
        raise ValueError(f"got a boolean, need text. YAML reads {words} as one, so quote it.")
    if isinstance(value, float):
        raise ValueError(f'got the number {value}, need text. YAML reads 1.10 as 1.1, so quote it: "1.10".')
    if value is None:
        raise ValueError("the key is empty. Give it a value, or remove it.")
    if not isinstance(value, str | int):
        type_name = "mapping" if isinstance(value, dict) else type(value).__name__
        raise ValueError(f"got a {type_name}, need text.")
    return str(value)


def parse_names(value: Any) -> list[str]:
    """Return the names in a list or in text with commas. None gives no names; an empty value is an error."""
    if value is None:
        return []
    parts = value if isinstance(value, list) else parse_text(value).split(",")
    stripped = [parse_text(part).strip() for part in parts]
    names = [name for name in stripped if name]
    if not names:
        raise ValueError("need at least one name, or leave this out.")
    return names


def parse_flag(value: object) -> bool:
    """Return a boolean argument. ``bool()`` would take a quoted "no" as true, and so do the opposite."""
    if value not in (True, False, None, "yes", "no"):
        raise ValueError("need True or False.")
    return value in (True, "yes")


def parse_argument(name: str, parse: Callable[[Any], T], value: Any) -> T:
    """Return ``parse(value)`` for the argument ``name``. Its ValueError becomes an InputError naming it."""
    try:
        return parse(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error


def _parse_secret(value: object, info: ValidationInfo) -> str:
    """Read a secret field with the resolver that ``load`` passes as the validation context."""
    return secrets.read_secret(value, info.context)


def reject_boolean(value: object) -> object:
    """Return the value unless it is a boolean, which pydantic would accept as the number 0 or 1."""
    if isinstance(value, bool):
        raise ValueError("got a boolean, need a number.")
    return value


def wrap_in_list(value: object) -> object:
    """Return a scalar as a list of one item, and any other value unchanged."""
    return [value] if isinstance(value, str | int | float) else value


def _split_command(value: object) -> object:
    """Split a command line into arguments. No shell ever runs it, but it may be quoted as for one."""
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError("a quote is not closed.") from error


def pattern_parser(pattern: str, description: str) -> Callable[[object], str]:
    """
    Return a parser for text that must match ``pattern``. Its error says "need ``description``".

    White space around the text is dropped first, since pasting often adds some.
    """

    def parse(value: object) -> str:
        text = parse_text(value).strip()
        if not re.fullmatch(pattern, text):
            raise ValueError(f"need {description}.")
        return text

    return parse


def pattern_validator(pattern: str, description: str) -> BeforeValidator:
    """Return ``pattern_parser`` as a validator for a model's field."""
    return BeforeValidator(pattern_parser(pattern, description))


Text = Annotated[str, BeforeValidator(parse_text)]
Texts = Annotated[list[Text], BeforeValidator(wrap_in_list)]
Command = Annotated[list[Text], Field(min_length=1), BeforeValidator(_split_command)]
FilePath = Annotated[str, pattern_validator(r"(/(?!\.\.?(/|$))[^/\x00-\x1f]+)+/?", "an absolute path")]
Secret = Annotated[SecretStr, BeforeValidator(_parse_secret)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(reject_boolean)]
Seconds = Annotated[float, Field(gt=0, le=86400), BeforeValidator(reject_boolean)]
Pause = Annotated[float, Field(ge=0, le=86400), BeforeValidator(reject_boolean)]  # seconds, and may be 0


def _describe_exceeded_limit(data: Any) -> str:
    """
    Return a message if the data is too large or too deep, or else nothing.

    It counts level by level, so that it stops early on data that YAML aliases have multiplied.
    """
    level = [data]
    value_count = 1
    for _ in range(MAX_DEPTH + 1):
        next_level: list[Any] = []
        for value in level:
            if isinstance(value, Mapping | list | tuple):
                next_level += value.values() if isinstance(value, Mapping) else value
                value_count += len(value)
                if value_count > MAX_VALUES:
                    return f"it holds more than {MAX_VALUES:,} values."
        if not next_level:
            return ""
        level = next_level
    return f"it is nested more than {MAX_DEPTH} levels deep."


def load(
    model: type[ModelT],
    data: Any,
    key: str,
    diagnostics: Diagnostics,
    resolve: secrets.Resolver,
    where: str = "",
) -> ModelT | None:
    """
    Return ``data`` as a ``model``, or add all of its errors to ``diagnostics`` and return None.

    Each error starts with its path below the pillar key ``key``, or below ``where`` for data that is not
    from pillar.
    """
    exceeded_limit = _describe_exceeded_limit(data)
    if exceeded_limit:
        diagnostics.error((where or f"pillar {key}").rstrip(": "), exceeded_limit)
        return None
    try:
        return model.model_validate(to_plain_data({} if data is None else data), context=resolve)
    except ValidationError as failure:
        for error in failure.errors():
            path = error["loc"]
            message = _describe_error(model, error)
            if error["type"] == "value_error":
                log_failure(error["ctx"]["error"])
            if error["type"] == "extra_forbidden" and _is_secret_tail_at(data, path):
                path = path[:-1]
                message = SPLIT_SECRET_MESSAGE
            location = (where or f"pillar {key}:") + ":".join(map(str, path))
            diagnostics.error(location.rstrip(": "), message)
        return None


def load_or_raise(model: type[ModelT], data: Any, key: str, resolve: secrets.Resolver = None) -> ModelT:
    """Return the pillar under ``key`` as a ``model``, or raise an InputError that lists all of its errors."""
    diagnostics = Diagnostics()
    return diagnostics.value_or_raise(load(model, data, key, diagnostics, resolve))


def may_be_secret_tail(mapping: Mapping[Any, Any], key: object) -> bool:
    """Return whether ``key`` may be the end of a secret, as ``cd`` is in ``{password: ab,cd}``."""
    previous_key = None
    for name, value in mapping.items():
        if name == key:
            return value is None and redaction.is_secret_name(str(previous_key))
        if value is not None:
            previous_key = name
    return False


def _is_secret_tail_at(data: Any, path: tuple[int | str, ...]) -> bool:
    try:
        for part in path[:-1]:
            data = data[part]
    except (LookupError, TypeError):  # a validator has reshaped the data
        return False
    return isinstance(data, Mapping) and may_be_secret_tail(data, path[-1])


def _describe_error(model: type[Model], error: ErrorDetails) -> str:
    """Reword one of pydantic's errors for someone who edits YAML."""
    error_type = error["type"]
    if error_type == "value_error":
        return str(error["ctx"]["error"])
    if error_type == "missing":
        return "this key is required."
    if error_type == "extra_forbidden":
        unknown_key = str(error["loc"][-1])
        valid_keys = _valid_keys(model, error["loc"][:-1])
        # An Ansible role puts its own name before each variable.
        suffixes = [key for key in valid_keys if unknown_key.endswith(f"_{key}")]
        unprefixed = max(suffixes, key=len, default=unknown_key)
        return f"unknown key.{did_you_mean(unknown_key, valid_keys) or did_you_mean(unprefixed, valid_keys)}"
    if error["input"] is None:
        return "the key is empty. Give it a value, or remove it."
    if error_type in ("model_type", "dict_type"):
        return "need a mapping of keys to values. Check the indentation."
    if error_type == "too_short":
        return "the list is empty."
    if error_type == "list_type":
        return 'need a list. Start each item with "- ".'
    article = " a number" if error_type.startswith(("greater_than", "less_than")) else ""
    return f"{error['msg'].replace('Input should be', f'need{article}')}."


def _valid_keys(annotation: Any, path: tuple[int | str, ...]) -> list[str]:
    """Return the keys of the model that is at ``path`` below the type ``annotation``."""
    if not (isinstance(annotation, type) and hasattr(annotation, "model_fields")):
        return [key for inner_type in get_args(annotation) for key in _valid_keys(inner_type, path)]
    fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
    for index, part in enumerate(path):
        if part in fields:
            return _valid_keys(fields[part], path[index + 1 :])
    return list(fields)
