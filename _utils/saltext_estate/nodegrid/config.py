"""The models of pillar ``proxy`` and ``nodegrid``."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SecretStr, model_validator

from saltext_estate.core.config.validation import Model, Port, Seconds, Secret, Text
from saltext_estate.nodegrid.firmware.config import Firmware
from saltext_estate.nodegrid.proxy.config import Proxies

from .fleet_config import FleetConfig


def _exactly(pattern: str, need: str) -> AfterValidator:
    """Unlike ``shaped``, this refuses white space around the text."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"need {need}.")
        return value

    return AfterValidator(check)


def _typeable(password: SecretStr) -> SecretStr:
    if not password.get_secret_value() or not password.get_secret_value().isprintable():
        raise ValueError("a password cannot be empty or hold a line break or another control character.")
    return password


_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(%\w+)?"
_NUMBER = r"(\d+|0[Xx][0-9A-Fa-f]*)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"


def _unambiguous_ipv4(address: str) -> str:
    """Refuse a numeric host that is not four plain decimals: ssh reads 010 as 8, and 10.1 as 10.0.0.1."""
    host = address.rpartition("@")[2].partition(":")[0]
    is_numeric = address.count(":") < 2 and re.fullmatch(rf"{_NUMBER}(\.{_NUMBER})*", host)
    if is_numeric and not re.fullmatch(rf"{_OCTET}(\.{_OCTET}){{3}}", host):
        raise ValueError("need four numbers from 0 to 255 without leading zeros, which ssh reads as octal.")
    return address


Host = Annotated[
    Text,
    _exactly(f"{_NAME}|{_IPV6}", "a host name, address or ssh alias, with no user, port, mask or space"),
    AfterValidator(_unambiguous_ipv4),
]
User = Annotated[Text, _exactly(r"\w[\w.@-]*", "a user name of letters, digits and . _ @ -")]
Jump = Annotated[
    Text,
    _exactly(rf"({_NAME}@)?({_NAME}|\[{_IPV6}\])(:\d{{1,5}})?", "[user@]host[:port] or an ssh alias"),
    AfterValidator(_unambiguous_ipv4),
]
File = Annotated[
    Text, _exactly(r"[/~][^\"'%$\\\x00-\x1f]*", "an absolute path with no quote, backslash, % or $")
]
Gateway = Annotated[Text, _exactly(r"[^\s,*?/\[]+", "the id of one minion")]
Password = Annotated[Secret, AfterValidator(_typeable)]


class Timeouts(Model):
    connect: Seconds = 20
    """Seconds for a login."""
    command: Seconds = 60
    """Seconds for one CLI or shell line."""
    settings: Seconds = 1500
    """Seconds for an export, an import or a backup."""
    transfer: Seconds = 3600
    """Seconds for `cp_file`, and for the device to fetch an image."""
    busy: Seconds = 1800
    """Seconds that a job waits for another job on the same device."""
    conflict: Seconds = 30
    """Seconds to keep trying while another writer holds the device."""


class Previous(Model):
    host: Host | None = None
    """The address that the device is leaving."""
    port: Port | None = None
    """The SSH port that the device is leaving."""
    password: Password | None = None
    """The password that is being replaced. Highstate then sets the new one."""


@dataclass(frozen=True)
class Endpoint:
    """Where to log in, and with what."""

    host: str
    port: int | None
    password: str | None = field(repr=False)

    @property
    def address(self) -> tuple[str, int | None]:
        return self.host, self.port

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.port and ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def _reveal(password: SecretStr | None) -> str | None:
    return password.get_secret_value() if password else None


class ProxyConfig(Model):
    """How to reach one Nodegrid."""

    proxytype: Literal["nodegrid"]
    """Selects this proxy."""
    host: Host
    """Name, address or ssh alias. During a move, the new one."""
    username: User
    """The account to log in with."""
    password: Password | None = None
    """Its password. Required unless `key_file` is set."""
    port: Port | None = None
    """The SSH port. By default, what ssh's own configuration says."""
    key_file: File | None = None
    """A private key without a passphrase, tried before the password."""
    jump_host: Jump | None = None
    """`[user@]host[:port]` to connect through. It must accept a key."""
    ssh_config: File | None = None
    """An ssh configuration file to use instead of the proxy user's."""
    known_hosts: File | None = None
    """Where host keys are kept. By default, where ssh keeps them."""
    host_keys: Literal["accept-new", "strict", "ignore"] = "accept-new"
    """`accept-new` trusts a first key and refuses a changed one; `strict` needs it on file."""
    timeouts: Timeouts = Timeouts()
    """Every wait ends at one of these."""
    previous: Previous | None = None
    """Tried when the values above fail, so that an edit of them can be carried out."""
    multiprocessing: bool | None = None
    """Has no effect here. Salt reads it from the proxy's configuration file."""

    @model_validator(mode="after")
    def _has_credential(self) -> ProxyConfig:
        if self.password is None and self.key_file is None:
            raise ValueError("need password or key_file.")
        return self

    @property
    def desired_endpoint(self) -> Endpoint:
        return Endpoint(self.host, self.port, _reveal(self.password))

    @property
    def endpoints(self) -> list[Endpoint]:
        """In the order to try. The last two find a device that is halfway through a change."""
        new, previous = self.desired_endpoint, self.previous or Previous()
        old = Endpoint(
            previous.host or new.host, previous.port or new.port, _reveal(previous.password) or new.password
        )
        halfway = [Endpoint(*old.address, new.password), Endpoint(*new.address, old.password)]
        return list(dict.fromkeys([new, old, *halfway]))

    @property
    def connection_options(self) -> tuple[object, ...]:
        """Everything besides the endpoint that a connection depends on."""
        return self.username, self.key_file, self.jump_host, self.ssh_config, self.known_hosts, self.host_keys


class SafetyConfig(Model):
    rollback_timeout: Seconds = 60
    """The device's Configuration Confirm Timeout. Set it if you changed it there."""
    allow_unprotected_access_changes: bool = False
    """Make changes that bear on access even on firmware that cannot roll them back."""


class NodegridConfig(SafetyConfig):
    """What one Nodegrid should be like."""

    settings: dict[Any, Any] = Field(default_factory=dict)
    """Path, then field, then value. A list of mappings declares the items of a list."""
    absent: list[Any] = Field(default_factory=list)
    """Items to delete: a path, or `{list path: {field: value}}` for those that match."""
    prune: list[Any] = Field(default_factory=list)
    """Positional lists whose items beyond the declared ones are deleted."""
    licenses: list[Any] = Field(default_factory=list)
    """Licence keys, installed before the settings."""
    gateway: Gateway | None = None
    """The minion from which the `nodegrid` runner reaches this device. By default, the master does."""
    firmware: Firmware | None = None
    fleet: FleetConfig | None = None
    proxies: Proxies | None = None
