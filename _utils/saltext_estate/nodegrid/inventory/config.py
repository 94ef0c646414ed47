"""The options of one ``nodegrid`` entry in the master's ``ext_pillar``, and the limits of an inventory."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.config.validation import FilePath, Model, Pause, Seconds, Secret, Text, wrap_in_list

MAX_FILE_BYTES = 8 * 2**20
MAX_PORTS_FILE_BYTES = 16 * 2**20  # as CSV
MAX_COLUMNS = 500
MAX_DEVICES = 10_000
MAX_PORT_ROWS = 100_000
CSV_SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
YAML_SUFFIXES = (".yaml", ".yml")

# NetBox ignores a filter that it does not know. It would then return every device, and each would be sent
# the Nodegrids' passwords. So only the filters below are accepted.
_RELATED_OBJECTS = (
    "device_type",
    "manufacturer",
    "platform",
    "region",
    "role",
    "site",
    "site_group",
    "tenant",
)
_NEGATABLE_FILTERS = (
    *_RELATED_OBJECTS,
    *(f"{name}_id" for name in _RELATED_OBJECTS),
    "location_id",
    "rack_id",
    "name",
    "status",
    "tag",
)
_SUPPORTED_FILTERS = (
    *_NEGATABLE_FILTERS,
    *(f"{name}__n" for name in _NEGATABLE_FILTERS),
    *("name__isw", "name__iew", "name__ic", "has_primary_ip", "has_oob_ip"),
)


class NetBox(Model):
    """How to reach NetBox, and which of its devices to read."""

    url: Text
    """NetBox's address, without `/api`."""
    token: Secret
    """An API token that may view devices."""
    filters: dict[str, Annotated[list[Text], Field(min_length=1)]]
    """The NetBox API filters that select the Nodegrids."""
    address: Literal["primary_ip", "primary_ip4", "primary_ip6", "oob_ip"] = "primary_ip"
    """The field that becomes `proxy:host`."""
    config_context: bool = True
    """Take each device's login and settings from its config context."""
    ca_file: FilePath | None = None
    """The CA that signed NetBox's certificate. By default, the system's."""
    allow_http: bool = False
    """Allow an `http://` address, which sends the token without TLS."""
    timeout: Seconds = 30
    """Seconds to fetch the whole list."""
    cache_seconds: Pause = 60
    """How long each master process caches an answer or a failure."""

    @field_validator("filters", mode="before")
    @classmethod
    def _check_filters(cls, filters: object) -> object:
        if not isinstance(filters, dict) or not filters:
            raise ValueError("need at least one, such as manufacturer: zpe-systems.")
        for name, value in filters.items():
            if name not in _SUPPORTED_FILTERS and not re.fullmatch(r"cf_[^\W_]+(_[^\W_]+)*", str(name)):
                raise ValueError(
                    f"{name} is not a supported filter.{did_you_mean(str(name), _SUPPORTED_FILTERS)}"
                )
            if not all(str(item).strip() for item in (value if isinstance(value, list) else [value])):
                raise ValueError(f"{name} is empty, which NetBox reads as no filter.")
            if name.startswith("has_") and str(value) not in ("true", "false", "True", "False"):
                raise ValueError(f"{name} must be true or false. NetBox reads anything else as no filter.")
        return {
            name: [str(value).lower()] if isinstance(value, bool) else wrap_in_list(value)
            for name, value in filters.items()
        }


class Source(Model):
    """Where one inventory comes from."""

    file: FilePath | None = None
    """A CSV, Excel or YAML inventory. A relative path is looked up in the folders of the pillar."""
    netbox: NetBox | None = None
    """Read the devices from NetBox instead of a file."""
    groups_file: FilePath | None = None
    """A YAML file with the `defaults` and `groups` that devices share."""
    ports_file: FilePath | None = None
    """A CSV file or a workbook with one row a port. Alone, it serves devices that other pillar defines."""

    @property
    def has_only_ports(self) -> bool:
        """Return whether this source defines no devices, and only gives ports to those of other pillar."""
        return self.file is None and self.netbox is None

    @model_validator(mode="after")
    def _require_one_source(self) -> Source:
        if (self.file and self.netbox) or (self.has_only_ports and (self.groups_file or not self.ports_file)):
            raise ValueError("need either file or netbox, or else ports_file alone.")
        if self.file and not self.file.lower().endswith((*CSV_SUFFIXES, *WORKBOOK_SUFFIXES, *YAML_SUFFIXES)):
            raise ValueError("file must end in .csv, .xlsx or .yaml.")
        return self

    @model_validator(mode="after")
    def _check_ports_file(self) -> Source:
        if self.ports_file is None:
            if "ports_file" in self.model_fields_set:  # read as no ports, it would plan their removal
                raise ValueError("ports_file is empty. Give it a path, or remove it.")
        elif not self.ports_file.lower().endswith((*CSV_SUFFIXES, *WORKBOOK_SUFFIXES)):
            raise ValueError("ports_file must end in .csv or .xlsx.")
        elif self.ports_file == self.file and not self.ports_file.lower().endswith(WORKBOOK_SUFFIXES):
            raise ValueError("only a workbook can be both file and ports_file.")
        return self
