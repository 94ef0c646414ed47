"""The models of pillar ``proxy`` and ``nodegrid``. Their docstrings become the pillar reference."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SecretStr, model_validator

from saltext_estate.core.config.validation import Model, Port, Seconds, Secret, Text
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.firmware.config import Firmware
from saltext_estate.nodegrid.ports.config import Ports
from saltext_estate.nodegrid.proxy.config import Proxies

from .fleet_config import FleetConfig


def _full_match(pattern: str, expected: str) -> AfterValidator:
    """Return a validator for ``pattern``. Unlike ``pattern_validator``, it refuses surrounding spaces."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"need {expected}.")
        return value

    return AfterValidator(check)


def _check_typeable(password: SecretStr) -> SecretStr:
    if not password.get_secret_value() or not password.get_secret_value().isprintable():
        raise ValueError("a password cannot be empty or hold a line break or another control character.")
    return password


_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(%\w+)?"
_NUMBER = r"(\d+|0[Xx][0-9A-Fa-f]*)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"


def _check_ipv4_spelling(address: str) -> str:
    """Refuse a numeric host that is not four plain decimals: ssh reads 010 as 8, and 10.1 as 10.0.0.1."""
    host = address.rpartition("@")[2].partition(":")[0]
    is_numeric = address.count(":") < 2 and re.fullmatch(rf"{_NUMBER}(\.{_NUMBER})*", host)
    if is_numeric and not re.fullmatch(rf"{_OCTET}(\.{_OCTET}){{3}}", host):
        raise ValueError("need four numbers from 0 to 255 without leading zeros, which ssh reads as octal.")
    return address


Host = Annotated[
    Text,
    _full_match(f"{_NAME}|{_IPV6}", "a host name, address or ssh alias, with no user, port, mask or space"),
    AfterValidator(_check_ipv4_spelling),
]
User = Annotated[Text, _full_match(r"\w[\w.@-]*", "a user name of letters, digits and . _ @ -")]
JumpHost = Annotated[
    Text,
    _full_match(rf"({_NAME}@)?({_NAME}|\[{_IPV6}\])(:\d{{1,5}})?", "[user@]host[:port] or an ssh alias"),
    AfterValidator(_check_ipv4_spelling),
]
SshFile = Annotated[
    Text, _full_match(r"[/~][^\"'%$\\\x00-\x1f]*", "an absolute path with no quote, backslash, % or $")
]
Gateway = Annotated[Text, _full_match(r"[^\s,*?/\[]+", "the id of one minion")]
Password = Annotated[Secret, AfterValidator(_check_typeable)]


class Timeouts(Model):
    """How long to wait for the device."""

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
    """The login that the device has until a change of address, port or password is made."""

    host: Host | None = None
    """The address before the change."""
    port: Port | None = None
    """The SSH port before the change."""
    password: Password | None = None
    """The password before the change. If this is set, highstate sets the new one."""


@dataclass(frozen=True)
class Endpoint:
    """An address to log in at, and the password to use there. Its str and repr leave the password out."""

    host: str
    port: int | None
    password: str | None = field(repr=False)

    @property
    def address(self) -> tuple[str, int | None]:
        """Return the host and the port."""
        return self.host, self.port

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.port and ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def _password_text(password: SecretStr | None) -> str | None:
    return password.get_secret_value() if password else None


class ProxyConfig(Model):
    """How to reach one Nodegrid."""

    proxytype: Literal["nodegrid"]
    """Selects this proxy."""
    host: Host
    """The device's name, address or ssh alias. While it is being moved, the new one."""
    username: User
    """The account to log in with."""
    password: Password | None = None
    """The account's password. Required unless `key_file` is set."""
    port: Port | None = None
    """The SSH port. By default, the one in ssh's own configuration."""
    key_file: SshFile | None = None
    """A private key without a passphrase, tried before the password."""
    jump_host: JumpHost | None = None
    """`[user@]host[:port]` to connect through. It must accept a key."""
    ssh_config: SshFile | None = None
    """An ssh configuration file to use instead of the proxy user's."""
    known_hosts: SshFile | None = None
    """The file of known host keys. By default, ssh's own."""
    host_keys: Literal["accept-new", "strict", "ignore"] = "accept-new"
    """`accept-new` trusts the first key and refuses a changed one. `strict` needs a known key."""
    timeouts: Timeouts = Timeouts()
    """How long to wait for the device. No wait is unlimited."""
    previous: Previous | None = None
    """The old address, port or password during a change. They are tried when the new ones fail."""
    multiprocessing: bool | None = None
    """Has no effect here. Salt reads it from the proxy's configuration file."""

    @model_validator(mode="after")
    def _check_has_credential(self) -> ProxyConfig:
        if self.password is None and self.key_file is None:
            raise ValueError("need password or key_file.")
        return self

    @property
    def desired_endpoint(self) -> Endpoint:
        """Return the login that the device should have, leaving ``previous`` aside."""
        return Endpoint(self.host, self.port, _password_text(self.password))

    @property
    def endpoints(self) -> list[Endpoint]:
        """Return the logins to try, in order: new, old, and two for a device halfway through a change."""
        new = self.desired_endpoint
        previous = self.previous or Previous()
        old = Endpoint(
            previous.host or new.host,
            previous.port or new.port,
            _password_text(previous.password) or new.password,
        )
        halfway = [Endpoint(*old.address, new.password), Endpoint(*new.address, old.password)]
        return list(dict.fromkeys([new, old, *halfway]))

    @property
    def connection_options(self) -> tuple[object, ...]:
        """Return everything besides the endpoint that a login depends on."""
        return self.username, self.key_file, self.jump_host, self.ssh_config, self.known_hosts, self.host_keys


class SafetyConfig(Model):
    """The keys of pillar ``nodegrid`` that control lock-out protection."""

    rollback_timeout: Seconds = 60
    """The device's Configuration Confirm Timeout, in seconds. Set it if you changed it on the device."""
    allow_unprotected_access_changes: bool = False
    """Make changes that affect access even on firmware that cannot roll them back."""


class NodegridConfig(SafetyConfig):
    """The desired state of one Nodegrid."""

    settings: dict[Any, Any] = Field(default_factory=dict)
    """The settings, by path and then field. A list of mappings declares the items of a list."""
    ports: Ports = Field(default_factory=dict)
    """The ports, by physical port such as `ttyS7`. Each also takes its own fields, such as `baud_rate`."""
    console: ConsoleConfig | None = None
    absent: list[Any] = Field(default_factory=list)
    """Items to delete: a path, or `{list path: {field: value}}` for those that match."""
    prune: list[Any] = Field(default_factory=list)
    """The lists whose undeclared items are deleted: rules, servers, accounts, groups, grants, SNMP items."""
    licenses: list[Any] = Field(default_factory=list)
    """Licence keys, installed before the settings."""
    gateway: Gateway | None = None
    """The minion from which the `nodegrid` runner reaches this device. By default, it runs on the master."""
    firmware: Firmware | None = None
    fleet: FleetConfig | None = None
    proxies: Proxies | None = None
