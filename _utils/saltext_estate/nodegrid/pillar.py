"""
Reads and checks pillar ``proxy`` and ``nodegrid``.

Any minion can validate its pillar, so this imports no library of the ``nodegrid`` extra.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.runtime.pillar_loader import require_unaltered
from saltext_estate.nodegrid.ports.desired import check_not_in_settings, read_ports
from saltext_estate.nodegrid.settings.desired import DesiredSettings, SettingsParser
from saltext_estate.nodegrid.settings.text import fields, syntax

from .config import NodegridConfig, ProxyConfig, SafetyConfig
from .provider import DEVICES


class Declaration(NamedTuple):
    """What pillar ``nodegrid`` declares for one device."""

    safety: SafetyConfig
    desired: DesiredSettings
    licenses: list[str]


def _proxytype(pillar: Mapping[str, Any]) -> str:
    proxy = pillar.get("proxy")
    return str(proxy.get("proxytype", "")) if isinstance(proxy, Mapping) else ""


def _describes_a_device(section: Any) -> bool:
    return isinstance(section, Mapping) and not set(section) <= {"fleet", "proxies"}


def has_device_section(pillar: Mapping[str, Any]) -> bool:
    """
    Return whether pillar has the device's key ``nodegrid``, even if empty. A wrong top file loses it.

    A gateway or a login for consoles does not count: it sets nothing, and an inventory would still give it.
    """
    section = pillar.get("nodegrid")
    if not section:
        return "nodegrid" in pillar
    return isinstance(section, Mapping) and not set(section) <= {"fleet", "proxies", "gateway", "console"}


def read_gateway(pillar: Mapping[str, Any]) -> str | None:
    """Return the minion in ``nodegrid:gateway``, or None if the master reaches the device itself."""
    require_unaltered(pillar, "nodegrid:gateway")
    section = pillar.get("nodegrid")
    if not isinstance(section, Mapping) or section.get("gateway") is None:
        return None
    diagnostics = Diagnostics()
    config = validation.load(NodegridConfig, {"gateway": section["gateway"]}, "nodegrid", diagnostics, None)
    return diagnostics.value_or_raise(config).gateway


def check(pillar: Mapping[str, Any], diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
    """Report every mistake in pillar ``proxy`` and ``nodegrid`` to ``diagnostics``."""
    proxy = None
    typo_hint = did_you_mean(_proxytype(pillar), ["nodegrid"], cutoff=0.8)
    if DEVICES.applies(pillar):
        proxy = read_proxy(pillar["proxy"], diagnostics, resolve)
    elif typo_hint:
        diagnostics.error("pillar proxy:proxytype", f"unknown proxy type.{typo_hint}")
    elif _describes_a_device(pillar.get("nodegrid")) and "_errors" not in pillar:
        # With _errors, the key proxy may be in the file that failed to render.
        diagnostics.warn("pillar nodegrid", "highstate applies it only where proxy:proxytype is nodegrid.")
    if "nodegrid" in pillar:
        declaration = read_nodegrid(pillar["nodegrid"], diagnostics, resolve)
        if proxy:
            check_own_account(proxy, declaration.desired, diagnostics)


def read_proxy(section: Any, diagnostics: Diagnostics, resolve: secrets.Resolver) -> ProxyConfig | None:
    """Return pillar ``proxy`` as a model, or None after reporting its errors."""
    proxy = validation.load(ProxyConfig, section, "proxy", diagnostics, resolve)
    if proxy and proxy.multiprocessing is not None:
        diagnostics.warn(
            "pillar proxy:multiprocessing", "Salt reads this only from the proxy's configuration file."
        )
    return proxy


def load_proxy(section: Any, resolve: secrets.Resolver) -> ProxyConfig:
    """Return pillar ``proxy`` as a model, or raise ``InputError`` with all of its errors."""
    diagnostics = Diagnostics()
    proxy = read_proxy(section, diagnostics, resolve)
    diagnostics.raise_errors()
    assert proxy is not None
    return proxy


def read_safety(section: Any, diagnostics: Diagnostics) -> SafetyConfig:
    """Return the safety settings in pillar ``nodegrid``, or the defaults after reporting their errors."""
    items = section.items() if isinstance(section, Mapping) else ()
    safety_values = {key: value for key, value in items if key in SafetyConfig.model_fields}
    return validation.load(SafetyConfig, safety_values, "nodegrid", diagnostics, None) or SafetyConfig()


def read_nodegrid(section: Any, diagnostics: Diagnostics, resolve: secrets.Resolver) -> Declaration:
    """Return the valid parts of pillar ``nodegrid``, and report every error in the others."""
    section = validation.to_plain_data(section)
    if isinstance(section, dict):  # a Jinja loop over nothing leaves its key empty
        section = {key: value for key, value in section.items() if value is not None}
    safety = validation.load(NodegridConfig, section, "nodegrid", diagnostics, resolve) or SafetyConfig()

    def get_or_empty(key: str, expected_type: type) -> Any:
        is_valid = isinstance(section, dict) and isinstance(section.get(key), expected_type)
        return section[key] if is_valid else expected_type()

    parser = SettingsParser(diagnostics, resolve)
    for path, content in get_or_empty("settings", dict).items():
        parser.add_settings(path, content, f"pillar nodegrid:settings:{mask_settings_key(path)}")
    for index, item in enumerate(get_or_empty("absent", list)):
        for path, match in item.items() if isinstance(item, dict) else [(item, None)]:
            parser.add_absent(path, match, f"pillar nodegrid:absent:{index}")
    ports = read_ports(section.get("ports", {}) if isinstance(section, dict) else {}, diagnostics, resolve)
    parser.desired.ports = ports
    for index, path in enumerate(get_or_empty("prune", list)):
        parser.add_prune(path, f"pillar nodegrid:prune:{index}")
    licenses = []
    for index, key in enumerate(get_or_empty("licenses", list)):
        with diagnostics.catch_at(f"pillar nodegrid:licenses:{index}"):
            licenses.append(read_license_key(key, resolve))
    desired = parser.finish()
    for port in ports.values():
        check_not_in_settings(port, desired, diagnostics)
    desired.firmware = safety.firmware if isinstance(safety, NodegridConfig) else None
    return Declaration(safety, desired, licenses)


def mask_settings_key(path: object) -> str:
    """Return a key of ``nodegrid:settings`` for a message, with an SNMP community in it masked."""
    text = re.sub(r"^/?(settings/)?snmp/", "/settings/snmp/", str(path))
    return re.sub(rf"(?<={fields.SNMP}/).+(?=_)", secrets.MASK, text)


def read_license_key(raw_key: object, resolve: secrets.Resolver) -> str:
    """Return a licence key, which may be given as an ``sdb://`` address. Raises ValueError for a bad one."""
    key = secrets.read_secret(raw_key, resolve).strip()
    if not key:
        raise ValueError("the licence key is empty.")
    syntax.format_set_line({"license_key": key})  # raises if the key cannot be typed
    return key


def check_own_account(proxy: ProxyConfig, desired: DesiredSettings, diagnostics: Diagnostics) -> None:
    """Report settings that delete the proxy's account, or give it a password that is not pillar's."""
    account = f"{fields.ACCOUNTS}/{proxy.username}"
    for removal in desired.removals:
        if removal.path == account:
            diagnostics.error(removal.location, "the proxy logs in with this account.")
    page = desired.pages.get(account, {})
    declared = page.get("password")
    hash_flag = page.get("hash_format_password")
    login_password = proxy.desired_endpoint.password
    if declared is None or login_password is None or (hash_flag and hash_flag.value == "yes"):
        return
    account_password = str(declared.value)
    if fields.is_hash(account_password):
        return  # the new login before the confirmation tests it
    is_unresolved = secrets.is_sdb_address(account_password) or secrets.is_sdb_address(login_password)
    if account_password not in (login_password, secrets.MASK) and not is_unresolved:
        diagnostics.error(
            declared.location,
            "this differs from proxy:password, so the proxy would lock itself out. Put the new password in "
            "proxy:password and the old one in proxy:previous:password.",
        )
