"""The field types and the base model of the agent's config."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator

from saltext_estate.core.config import validation
from saltext_estate.core.config.validation import Model
from saltext_estate.infralib.templating import goyaml


def pattern_validator(pattern: str, description: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: validation.pattern_parser(pattern, description)(goyaml.as_written(value))
    )


def _join_ids(value: object) -> object:
    if not isinstance(value, list):
        return value
    return ",".join(validation.parse_text(goyaml.as_written(item)) for item in value)


# From a config file, these types get a number such as 1.10 as it was written. Pillar has lost that already.
Text = Annotated[str, BeforeValidator(lambda value: validation.parse_text(goyaml.as_written(value)))]
Texts = Annotated[list[Text], BeforeValidator(validation.wrap_in_list)]
Secret = Annotated[validation.Secret, BeforeValidator(goyaml.as_written)]
Ids = Annotated[Text, BeforeValidator(_join_ids)]
Inputs = Annotated[dict[Any, Any], AfterValidator(goyaml.require_exact_numbers)]
Name = Annotated[str, pattern_validator(r"[A-Za-z0-9_][A-Za-z0-9_-]*", "letters, digits, - and _")]
Line = Annotated[str, pattern_validator(r"[^\x00-\x1f-][^\x00-\x1f]*", "one line that does not start with -")]
Prefix = Annotated[str, pattern_validator(r"[A-Za-z0-9][A-Za-z0-9-]*", "letters, digits and -")]


class AgentModel(Model):
    """A part of the agent's config. As with the agent, a key with no value counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item not in (None, "")}


def check_login(username: str | None, password: SecretStr | None, prefix: str = "") -> None:
    """Raise ValueError if a login lacks one of its two parts. ``prefix`` starts their keys."""
    if bool(username) != bool(password):
        raise ValueError(f"give both {prefix}username and {prefix}password, or neither.")
