"""Reads and checks pillar ``proxy`` and ``nodegrid``. Needs no library that only the proxy has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.runtime.pillar_loader import require_unaltered
from saltext_estate.nodegrid.settings.desired import DesiredSettings, SettingsParser
from saltext_estate.nodegrid.settings.text import fields, masking, syntax

from .config import NodegridConfig, ProxyConfig, SafetyConfig


class Declaration(NamedTuple):
    safety: SafetyConfig
    desired: DesiredSettings
    licenses: list[str]


def _proxytype(pillar: Mapping[str, Any]) -> str:
    proxy = pillar.get("proxy")
    return str(proxy.get("proxytype", "")) if isinstance(proxy, Mapping) else ""


def applies(pillar: Mapping[str, Any]) -> bool:
    return _proxytype(pillar) == "nodegrid"


def hosts_proxies(pillar: Mapping[str, Any]) -> bool:
    """A proxy of any kind that shares the host's pillar does not."""
    source = pillar.get("nodegrid")
    return not _proxytype(pillar) and isinstance(source, Mapping) and source.get("proxies") is not None


def _describes_a_device(source: Any) -> bool:
    return isinstance(source, Mapping) and not set(source) <= {"fleet", "proxies"}


def read_gateway(pillar: Mapping[str, Any]) -> str | None:
    require_unaltered(pillar, "nodegrid:gateway")
    source, findings = pillar.get("nodegrid"), Diagnostics()
    if not isinstance(source, Mapping) or source.get("gateway") is None:
        return None
    own = validation.load(NodegridConfig, {"gateway": source["gateway"]}, "nodegrid", findings, None)
    return findings.value_or_raise(own).gateway


def check(pillar: Mapping[str, Any], findings: Diagnostics, resolve: secrets.Resolver) -> None:
    proxy = None
    if applies(pillar):
        proxy = read_proxy(pillar["proxy"], findings, resolve)
    elif hint := did_you_mean(_proxytype(pillar), ["nodegrid"], cutoff=0.8):
        findings.error("pillar proxy:proxytype", f"unknown proxy type.{hint}")
    elif _describes_a_device(pillar.get("nodegrid")) and "_errors" not in pillar:  # proxy may be in that file
        findings.warn("pillar nodegrid", "highstate applies it only where proxy:proxytype is nodegrid.")
    if "nodegrid" in pillar:
        declared = read_nodegrid(pillar["nodegrid"], findings, resolve)
        if proxy:
            check_own_account(proxy, declared.desired, findings)


def read_proxy(source: Any, findings: Diagnostics, resolve: secrets.Resolver) -> ProxyConfig | None:
    proxy = validation.load(ProxyConfig, source, "proxy", findings, resolve)
    if proxy and proxy.multiprocessing is not None:
        findings.warn(
            "pillar proxy:multiprocessing", "Salt reads this only from the proxy's configuration file."
        )
    return proxy


def load_proxy(source: Any, resolve: secrets.Resolver) -> ProxyConfig:
    findings = Diagnostics()
    proxy = read_proxy(source, findings, resolve)
    findings.raise_errors()
    assert proxy is not None
    return proxy


def read_safety(source: Any, findings: Diagnostics) -> SafetyConfig:
    keys = source.items() if isinstance(source, Mapping) else ()
    own = {key: value for key, value in keys if key in SafetyConfig.model_fields}
    return validation.load(SafetyConfig, own, "nodegrid", findings, None) or SafetyConfig()


def read_nodegrid(source: Any, findings: Diagnostics, resolve: secrets.Resolver) -> Declaration:
    """Goes on past an error, to report the others too."""
    source = validation.to_plain_data(source)
    if isinstance(source, dict):  # a Jinja loop over nothing leaves its key empty
        source = {key: value for key, value in source.items() if value is not None}
    safety = validation.load(NodegridConfig, source, "nodegrid", findings, resolve) or SafetyConfig()

    def part(key: str, kind: type) -> Any:
        return source[key] if isinstance(source, dict) and isinstance(source.get(key), kind) else kind()

    reader = SettingsParser(findings, resolve)
    for path, content in part("settings", dict).items():
        reader.add_settings(path, content, f"pillar nodegrid:settings:{mask_settings_key(path)}")
    for index, item in enumerate(part("absent", list)):
        for path, match in item.items() if isinstance(item, dict) else [(item, None)]:
            reader.add_absent(path, match, f"pillar nodegrid:absent:{index}")
    for index, path in enumerate(part("prune", list)):
        reader.add_prune(path, f"pillar nodegrid:prune:{index}")
    licenses = []
    for index, key in enumerate(part("licenses", list)):
        with findings.catch_at(f"pillar nodegrid:licenses:{index}"):
            licenses.append(read_license_key(key, resolve))
    return Declaration(safety, reader.finish(), licenses)


def mask_settings_key(path: object) -> str:
    return masking.mask_path(re.sub(r"^/?(settings/)?snmp/", "/settings/snmp/", str(path)))


def read_license_key(given: object, resolve: secrets.Resolver) -> str:
    key = secrets.read_secret(given, resolve).strip()
    if not key:
        raise ValueError("the licence key is empty.")
    syntax.format_set_line({"license_key": key})
    return key


def check_own_account(proxy: ProxyConfig, desired: DesiredSettings, findings: Diagnostics) -> None:
    """Refuse what would leave the proxy without its login."""
    account = f"{fields.ACCOUNTS}/{proxy.username}"
    for removal in desired.removals:
        if removal.path == account:
            findings.error(removal.location, "the proxy logs in with this account.")
    page = desired.pages.get(account, {})
    password, hashed = page.get("password"), page.get("hash_format_password")
    if password is None or proxy.desired_endpoint.password is None or (hashed and hashed.value == "yes"):
        return
    both = (str(password.value), proxy.desired_endpoint.password)
    if fields.is_hash(both[0]):
        return  # the fresh login before the confirmation tests it
    if both[0] not in (both[1], secrets.MASK) and not any(map(secrets.is_sdb_address, both)):
        findings.error(
            password.location,
            "this differs from proxy:password, so the proxy would lock itself out. Put the new password in "
            "proxy:password and the old one in proxy:previous:password.",
        )
