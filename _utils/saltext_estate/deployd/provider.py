"""deployd hosts, as ``estate`` sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from saltext_estate.core.providers.base import Provider

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.runtime.pillar_loader import Pillar


class DeploydProvider(Provider):
    """Hosts that run the deployd agent. A scope is a host."""

    name = "deployd"
    models = {"deployd": "saltext_estate.deployd.config:DeploydConfig"}
    formula = "deployd"
    position = 30
    after = ("proxmox_vm",)
    settings_key = "deployd:rollout"
    programs = ("dpkg", "systemctl")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)


PROVIDERS = [DeploydProvider()]
