"""Kubernetes controllers and workers, as ``estate`` sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from saltext_estate.core.providers.base import PillarPath, Provider, Requirement

if TYPE_CHECKING:
    from saltext_estate.core.config.diagnostics import Diagnostics
    from saltext_estate.core.config.secrets import Resolver
    from saltext_estate.core.runtime.pillar_loader import Pillar

_KUBEADM_ARGUMENT_KEYS = {"extraArgs", "kubeletExtraArgs"}  # their values must be text


class BringupProvider(Provider):
    """The nodes of kubeadm clusters. A scope is a host."""

    name = "k8s_bringup"
    models = {"k8s_bringup": "saltext_estate.k8s_bringup.config:BringupConfig"}
    formula = "k8s_bringup"
    position = 40
    after = ("proxmox_vm",)
    settings_key = "k8s_bringup:run"
    packages = (Requirement("kubernetes", "kubernetes", "31"),)
    programs = ("kubeadm", "kubelet", "systemctl", "ip", "flock")

    def validate(self, pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
        """Add every error and warning of the pillar to ``diagnostics``."""
        from .pillar import check

        check(pillar, diagnostics, resolve_sdb)

    def annotation_at(self, path: PillarPath) -> Any:
        """Also describe the arguments in ``kubeadm_config``."""
        from saltext_estate.core.config.validation import Text

        if path[1:2] == ("kubeadm_config",) and _KUBEADM_ARGUMENT_KEYS & set(path[2:-1]):
            return Text
        return super().annotation_at(path)


PROVIDERS = [BringupProvider()]
