"""Pydantic field types for pillar ``k8s_bringup``, and the parsers of addresses behind them."""

from __future__ import annotations

import ipaddress
import re
from contextlib import suppress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr

from saltext_estate.core.config import secrets, validation

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
DNS_NAME = rf"(?=.{{1,253}}$)({_DNS_LABEL}\.)*(?![0-9]+$){_DNS_LABEL}"


def parse_address(value: object) -> str:
    """Return an IP address in its canonical form. Raises ValueError for anything else."""
    if type(value) is int:
        raise ValueError("got a number, need an IP address. If it is one, quote it.")
    text = validation.parse_text(value).strip()
    with suppress(ValueError):
        if "%" not in text:
            return str(ipaddress.ip_address(text))
    raise ValueError(f"{text} is not an IP address.")


def is_address(text: str) -> bool:
    """Return whether the text is an IPv4 or IPv6 address."""
    with suppress(ValueError):
        return bool(parse_address(text))
    return False


def bracket_ipv6(host: str) -> str:
    """Put an IPv6 address in brackets, as a URL needs it. Any other host is returned as it is."""
    return f"[{host}]" if ":" in host and is_address(host) else host


def parse_subnet(value: object) -> str:
    """Return a subnet in canonical CIDR form. Raises ValueError for anything but one subnet."""
    text = validation.parse_text(value).strip()
    if "," in text:
        raise ValueError("need one subnet. Dual stack is not supported.")
    with suppress(ValueError):
        if "/" in text and "%" not in text:
            return str(ipaddress.ip_network(text, strict=False))
    raise ValueError(f"{text} is not a subnet such as 192.168.204.0/24.")


def split_port(text: str) -> tuple[str, int | None]:
    """Split ``HOST[:PORT]`` into a name or address and its port. Raises ValueError if it is malformed."""
    if is_address(text):
        return parse_address(text), None
    match = re.fullmatch(r"(?:\[([^]]+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
    if match:
        name = match[1] or match[2]
        port = int(match[3]) if match[3] else None
        if (is_address(name) or re.fullmatch(DNS_NAME, name.lower())) and (port is None or 0 < port < 65536):
            return parse_address(name) if is_address(name) else name.lower(), port
    raise ValueError("need a name or an IP address, with no scheme or wildcard. A port may follow.")


def _parse_endpoint(value: object) -> str:
    text = validation.parse_text(value).strip()
    split_port(text)
    return text


def _parse_host_with_path(value: object) -> str:
    name, slash, path = validation.parse_text(value).strip().rstrip("/").partition("/")
    split_port(name)
    if slash and (not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", path) or (is_address(name) and path.isdecimal())):
        raise ValueError("need a name or an IP address. A port and a path may follow, but no prefix length.")
    return (bracket_ipv6(parse_address(name)) if is_address(name) else name) + slash + path


def _parse_proxy_exception(value: object) -> str:
    """Also accept a subnet and a domain with a leading dot, as containerd, Docker and Helm do."""
    text = validation.parse_text(value).strip()
    name, _, suffix = text.partition("/")
    if is_address(name) and suffix.isdecimal():
        return parse_subnet(text)
    if text.startswith(".") and re.fullmatch(DNS_NAME, text[1:].lower()):
        return text.lower()
    return _parse_host_with_path(text)


def _parse_subject_alt_name(value: object) -> str:
    text = validation.parse_text(value).strip().lower()
    if is_address(text):
        return parse_address(text)
    if not re.fullmatch(DNS_NAME, text.removeprefix("*.")):
        raise ValueError("need a bare name or IP address, with no scheme, port or path.")
    return text


def _parse_proxy_url(secret: SecretStr) -> SecretStr:
    url = secret.get_secret_value().strip()
    with suppress(ValueError):
        parts = urlsplit(url)
        if secrets.is_sdb_address(url) or (
            parts.scheme in ("http", "https", "socks5")
            and parts.hostname
            and parts.port != 0
            and url.count("@") == parts.netloc.count("@")  # otherwise a / in the password ended the host part
            and re.fullmatch(r"[!#-\[\]-~]+", url)
        ):
            return SecretStr(url)
    raise ValueError("need a URL such as http://proxy.example.com:3128, with any password %-encoded.")


Address = Annotated[str, BeforeValidator(parse_address)]
Subnet = Annotated[str, BeforeValidator(parse_subnet)]
Endpoint = Annotated[str, BeforeValidator(_parse_endpoint)]
HostWithPath = Annotated[str, BeforeValidator(_parse_host_with_path)]
ProxyException = Annotated[str, BeforeValidator(_parse_proxy_exception)]
SubjectAltName = Annotated[str, BeforeValidator(_parse_subject_alt_name)]
ProxyUrl = Annotated[validation.Secret, AfterValidator(_parse_proxy_url)]
DnsLabel = Annotated[str, validation.pattern_validator(_DNS_LABEL, "lower-case letters, digits and hyphens")]
NodeName = Annotated[str, validation.pattern_validator(DNS_NAME, "a host name in lower case")]
Source = Annotated[
    str, validation.pattern_validator(r"(salt:/)?/[^\x00-\x1f]+", "an absolute path or a salt:// address")
]
Line = Annotated[str, validation.pattern_validator(r"[^\x00-\x1f]+", "one line of text")]
