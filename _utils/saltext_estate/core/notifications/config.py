"""The pillar that says who is told what."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, SecretStr, field_validator, model_validator

from saltext_estate.core.config.validation import Model, Secret, wrap_in_list

KEY = "estate:notify"

Kind = Literal["drift", "failure", "approval"]


class Recipient(Model):
    """A chat or a mailbox, and the kinds of message that it gets."""

    url: Secret
    """An Apprise URL, such as `slack://...` or `mailtos://...`, or an `sdb://` address that holds one."""
    kinds: Annotated[list[Kind], Field(min_length=1), BeforeValidator(wrap_in_list)] = list(get_args(Kind))
    """Any of `drift`, `failure` and `approval`."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"url": value}

    @field_validator("url")
    @classmethod
    def _require_url(cls, url: SecretStr) -> SecretStr:
        if not re.fullmatch(r"\w+://.+", url.get_secret_value().strip()):
            raise ValueError("need an Apprise URL, such as slack://..., or an sdb:// address.")
        return url


class NotifyConfig(Model):
    """The part of pillar `estate` that is read when there is something to tell."""

    notify: Annotated[list[Recipient], BeforeValidator(wrap_in_list)] = []
    """Who is told of drift, failures and waiting approvals. Each is a mapping, or just its URL."""
