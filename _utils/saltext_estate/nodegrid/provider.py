"""Nodegrids and their proxy services, as ``estate`` sees them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import PillarPath, Provider, Requirement, get_mapping

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.runtime.pillar_loader import Pillar

_PACKAGES = (Requirement("legacycrypt", "legacycrypt", "0.3"), Requirement("pexpect", "pexpect", "4.8"))


class NodegridProvider(Provider):
    """Console servers, each reached from the master, a gateway or its proxy. A scope is a device."""

    name = "nodegrid"
    models = {
        "proxy": "saltext_estate.nodegrid.config:ProxyConfig",
        "nodegrid": "saltext_estate.nodegrid.config:NodegridConfig",
    }
    formula = "nodegrid"
    position = 10
    settings_key = "nodegrid:fleet"
    packages = _PACKAGES
    programs = ("ssh", "scp")

    def applies(self, pillar: Pillar) -> bool:
        """Return whether the pillar is that of a Nodegrid."""
        return bool(get_mapping(pillar, "proxy").get("proxytype") == "nodegrid")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def annotation_at(self, path: PillarPath) -> Any:
        """Also describe the device's settings. A switch is allowed unless the field is known to be text."""
        from pydantic import StrictBool

        from saltext_estate.core.config.validation import Secret, Text

        from .settings.text import fields

        match path:
            case ("nodegrid", "licenses", *_):
                return Secret
            case ("nodegrid", "settings" | "absent", *subpath):
                name = next((part for part in reversed(subpath) if isinstance(part, str)), "")
                if fields.is_secret(name):
                    return Secret if fields.is_free_text(name) else StrictBool | Secret
                return Text if fields.is_free_text(name) else StrictBool | Text
        return super().annotation_at(path)

    def other_minions(self, pillar: Pillar) -> Iterable[str]:
        """Return the device's gateway, if it has one."""
        gateway = get_mapping(pillar, "nodegrid").get("gateway")
        return [str(gateway)] if gateway else []


class ProxyServicesProvider(Provider):
    """The ``salt-proxy`` services of a minion. A scope is that minion."""

    name = "nodegrid.proxies"
    models = {"nodegrid": NodegridProvider.models["nodegrid"]}
    formula = "nodegrid.proxies"
    position = 20
    extra = "nodegrid"
    packages = _PACKAGES
    programs = ("ssh", "scp", "systemctl")

    def applies(self, pillar: Pillar) -> bool:
        """Return whether the minion should run proxies. A proxy that shares its host's pillar should not."""
        is_proxy = get_mapping(pillar, "proxy").get("proxytype")
        return not is_proxy and get_mapping(pillar, "nodegrid").get("proxies") is not None

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)


PROVIDERS = [NodegridProvider(), ProxyServicesProvider()]
