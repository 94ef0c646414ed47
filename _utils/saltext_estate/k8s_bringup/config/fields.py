"""The kinds of value in pillar ``k8s_bringup``."""

from __future__ import annotations

import ipaddress
import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from saltext_estate.core.config import secrets, validation

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
DNS_NAME = rf"(?=.{{1,253}}$)({_LABEL}\.)*(?![0-9]+$){_LABEL}"


def parse_address(value: object) -> str:
    if type(value) is int:
        raise ValueError("got a number, need an IP address. If it is one, quote it.")
    given = validation.parse_text(value).strip()
    with suppress(ValueError):
        if "%" not in given:
            return str(ipaddress.ip_address(given))
    raise ValueError(f"{given} is not an IP address.")


def is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(parse_address(text))
    return False


def bracket_ipv6(host: str) -> str:
    return f"[{host}]" if ":" in host and is_address(host) else host


def parse_subnet(value: object) -> str:
    given = validation.parse_text(value).strip()
    if "," in given:
        raise ValueError("need one subnet. Dual stack is not supported.")
    with suppress(ValueError):
        if "/" in given and "%" not in given:
            return str(ipaddress.ip_network(given, strict=False))
    raise ValueError(f"{given} is not a subnet such as 192.168.204.0/24.")


def split_port(text: str) -> tuple[str, int | None]:
    """Raises ``ValueError`` unless this is a name or an address, with or without a port."""
    if is_address(text):
        return parse_address(text), None
    if match := re.fullmatch(r"(?:\[([^]]+)\]|([^:]+))(?::([0-9]{1,5}))?", text):
        name, port = match[1] or match[2], int(match[3]) if match[3] else None
        if (is_address(name) or re.fullmatch(DNS_NAME, name.lower())) and (port is None or 0 < port < 65536):
            return parse_address(name) if is_address(name) else name.lower(), port
    raise ValueError("need a name or an IP address, with no scheme or wildcard. A port may follow.")


def _endpoint(value: object) -> str:
    split_port(given := validation.parse_text(value).strip())
    return given


def _host(value: object) -> str:
    name, slash, path = validation.parse_text(value).strip().rstrip("/").partition("/")
    split_port(name)
    if slash and (not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", path) or (is_address(name) and path.isdecimal())):
        raise ValueError("need a name or an IP address. A port and a path may follow, but no prefix length.")
    return (bracket_ipv6(parse_address(name)) if is_address(name) else name) + slash + path


def _san(value: object) -> str:
    given = validation.parse_text(value).strip().lower()
    if is_address(given):
        return parse_address(given)
    if not re.fullmatch(DNS_NAME, given.removeprefix("*.")):
        raise ValueError("need a bare name or IP address, with no scheme, port or path.")
    return given


def _proxy(secret: SecretStr) -> SecretStr:
    given = secret.get_secret_value().strip()
    with suppress(ValueError):
        parts = urlsplit(given)
        if secrets.is_sdb_address(given) or (
            parts.scheme in ("http", "https", "socks5")
            and parts.hostname
            and parts.port != 0
            and given.count("@") == parts.netloc.count("@")  # or a / in the password has cut it short
            and re.fullmatch(r"[!#-\[\]-~]+", given)
        ):
            return SecretStr(given)
    raise ValueError("need a URL such as http://proxy.example.com:3128, with any password %-encoded.")


Address = Annotated[str, BeforeValidator(parse_address)]
Subnet = Annotated[str, BeforeValidator(parse_subnet)]
Endpoint = Annotated[str, BeforeValidator(_endpoint)]
HostWithPath = Annotated[str, BeforeValidator(_host)]
SubjectAltName = Annotated[str, BeforeValidator(_san)]
ProxyUrl = Annotated[validation.Secret, AfterValidator(_proxy)]
DnsLabel = Annotated[str, validation.pattern_validator(_LABEL, "lower-case letters, digits and hyphens")]
NodeName = Annotated[str, validation.pattern_validator(DNS_NAME, "a host name in lower case")]
Source = Annotated[
    str, validation.pattern_validator(r"(salt:/)?/[^\x00-\x1f]+", "an absolute path or a salt:// address")
]
Line = Annotated[str, validation.pattern_validator(r"[^\x00-\x1f]+", "one line of text")]
