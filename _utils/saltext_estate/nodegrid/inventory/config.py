"""The options of one ``nodegrid`` entry in the master's ``ext_pillar``, and the limits of an inventory."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.config.validation import FilePath, Model, Pause, Seconds, Secret, Text, wrap_in_list

MAX_FILE_BYTES = 8 * 2**20
MAX_COLUMNS = 500
MAX_DEVICES = 10_000
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
YAML_SUFFIXES = (".yaml", ".yml")

# NetBox ignores a filter that it does not know, and would hand every device the Nodegrids' passwords.
_RELATED = ("device_type", "manufacturer", "platform", "region", "role", "site", "site_group", "tenant")
_NEGATABLE = (
    *_RELATED,
    *(f"{name}_id" for name in _RELATED),
    "location_id",
    "rack_id",
    "name",
    "status",
    "tag",
)
_FILTERS = (
    *_NEGATABLE,
    *(f"{name}__n" for name in _NEGATABLE),
    *("name__isw", "name__iew", "name__ic", "has_primary_ip", "has_oob_ip"),
)


class NetBox(Model):
    url: Text
    """NetBox's address, without `/api`."""
    token: Secret
    """An API token that may view devices."""
    filters: dict[str, Annotated[list[Text], Field(min_length=1)]]
    """Which devices are Nodegrids, as NetBox's API filters them."""
    address: Literal["primary_ip", "primary_ip4", "primary_ip6", "oob_ip"] = "primary_ip"
    """The field that becomes `proxy:host`."""
    config_context: bool = True
    """Take each device's login and settings from its config context."""
    ca_file: FilePath | None = None
    """The CA that signed NetBox's certificate. By default, the system's."""
    allow_http: bool = False
    """Send the token without TLS."""
    timeout: Seconds = 30
    """Seconds for the whole list."""
    cache_seconds: Pause = 60
    """How long a process keeps an answer, or a failure."""

    @field_validator("filters", mode="before")
    @classmethod
    def _known(cls, given: object) -> object:
        if not isinstance(given, dict) or not given:
            raise ValueError("need at least one, such as manufacturer: zpe-systems.")
        for name, value in given.items():
            if name not in _FILTERS and not re.fullmatch(r"cf_[^\W_]+(_[^\W_]+)*", str(name)):
                raise ValueError(f"{name} is not a supported filter.{did_you_mean(str(name), _FILTERS)}")
            if not all(str(item).strip() for item in (value if isinstance(value, list) else [value])):
                raise ValueError(f"{name} is empty, which NetBox reads as no filter.")
            if name.startswith("has_") and str(value) not in ("true", "false", "True", "False"):
                raise ValueError(f"{name} must be true or false. NetBox reads anything else as no filter.")
        return {
            name: [str(value).lower()] if isinstance(value, bool) else wrap_in_list(value)
            for name, value in given.items()
        }


class Source(Model):
    file: FilePath | None = None
    """A CSV, Excel or YAML inventory."""
    netbox: NetBox | None = None
    groups_file: FilePath | None = None
    """YAML with `defaults` and `groups`."""

    @model_validator(mode="after")
    def _one(self) -> Source:
        if (self.file is None) == (self.netbox is None):
            raise ValueError("need either file or netbox.")
        if self.file and not self.file.lower().endswith(
            (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES, *YAML_SUFFIXES)
        ):
            raise ValueError("file must end in .csv, .xlsx or .yaml.")
        return self
